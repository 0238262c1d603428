//! The time that a run is told.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::machine::Millis;

#[derive(Clone, Copy, Debug)]
pub(super) enum Clock {
    /// Within one process, where setting the system's clock should expire nothing.
    Since(Instant),
    /// Between replicas, which share no other epoch.
    Wall,
}

impl Clock {
    pub fn monotonic() -> Self {
        Self::Since(Instant::now())
    }

    pub fn now(self) -> Millis {
        let elapsed = match self {
            Self::Since(start) => start.elapsed(),
            Self::Wall => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        elapsed.as_millis().try_into().unwrap_or(Millis::MAX)
    }

    pub async fn sleep_until(self, at: Millis) {
        tokio::time::sleep(Duration::from_millis(at.saturating_sub(self.now()))).await;
    }
}
