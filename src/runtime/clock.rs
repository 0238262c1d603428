//! The time that a run is told.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::machine::Millis;

/// Counts on from one reading, so that setting the system's clock moves no timeout.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    start: Instant,
    at_start: Millis,
}

/// Where a runner's clocks get their first reading.
pub(super) enum Time {
    Own(Clock),
    /// Replicas have no epoch in common but the wall clock's.
    Wall(Box<dyn Fn() -> Millis + Send + Sync>),
}

impl Clock {
    pub fn starting_at(at_start: Millis) -> Self {
        Self { start: Instant::now(), at_start }
    }

    pub fn now(self) -> Millis {
        self.at_start.saturating_add(millis(self.start.elapsed()))
    }

    pub async fn sleep_until(self, at: Millis) {
        tokio::time::sleep(Duration::from_millis(at.saturating_sub(self.now()))).await;
    }
}

impl Time {
    pub fn system() -> Self {
        Self::Wall(Box::new(|| millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())))
    }

    /// Milliseconds since 1970.
    #[cfg(feature = "rmcp")]
    pub fn of_day(&self) -> Millis {
        match self {
            Self::Own(_) => Self::system().of_day(),
            Self::Wall(read) => read(),
        }
    }

    /// A clock for one request.
    pub fn clock(&self) -> Clock {
        match self {
            Self::Own(clock) => *clock,
            Self::Wall(read) => Clock::starting_at(read()),
        }
    }
}

fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}
