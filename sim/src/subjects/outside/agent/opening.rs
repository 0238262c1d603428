//! Starts a coding agent in an empty folder, and finds the way in which it takes samploop's tools.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Agent, source::Saved, unusable};
use crate::subjects::outside::process::lock;

/// How long an agent has to be idle between opening a conversation and its first prompt.
const AT_ONCE: Duration = Duration::from_millis(15);
const LATE: Duration = Duration::from_secs(2);

/// How a conversation gets the tools.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    /// Whether they are on stdio even if the agent says that it has HTTP.
    pub insists_on_stdio: bool,
    pub quiet: Duration,
}

impl Default for Opening {
    fn default() -> Self {
        Self { insists_on_stdio: false, quiet: AT_ONCE }
    }
}

impl Agent<'_> {
    /// Takes up the way that works with this agent. The first to need it finds it for all.
    pub(super) fn choose_opening(&mut self) -> anyhow::Result<()> {
        let mut known = lock(&self.shared.opening);
        self.opening = match *known {
            Some(opening) => opening,
            None => self.find_opening()?,
        };
        *known = Some(self.opening);
        Ok(())
    }

    /// An agent that was in time at first may not be so later, as when the machine gets busy.
    pub(super) fn wait_longer_from_now_on(&mut self) {
        *lock(&self.shared.opening) = Some(Opening { quiet: LATE, ..self.opening });
    }

    fn find_opening(&mut self) -> anyhow::Result<Opening> {
        match self.try_opening(false) {
            // Some say that they have HTTP, and fail on every server that they are given on it.
            Err(error) if self.memory.borrow().has_http => {
                self.stop();
                self.try_opening(true).map_err(|_| error)
            }
            outcome => outcome,
        }
    }

    fn try_opening(&mut self, insists_on_stdio: bool) -> anyhow::Result<Opening> {
        let mut output = String::new();
        for quiet in [AT_ONCE, LATE] {
            self.opening = Opening { insists_on_stdio, quiet };
            let outcome = self.run_once(&mut Saved::new(&[]), false)?;
            if outcome.had_tools {
                return Ok(self.opening);
            }
            output = outcome.trial.stderr;
        }
        Err(unusable(&self.why_no_tools(), &output))
    }

    fn why_no_tools(&self) -> String {
        let seen = lock(&self.shared.seen);
        let is_search = |name: &&String| {
            let name = name.to_lowercase();
            name.contains("tool") && name.contains("search")
        };
        let advice = match seen.offered.iter().find(is_search) {
            Some(search) => format!(
                "They may be behind its {search:?}, which the model does not call. Turn that off in its settings"
            ),
            None => "The agent has to take the mcpServers of session/new, and offer their tools without a search. Some do so only once told to trust their working folder".into(),
        };
        format!("samploop's tools never reached the model. {advice}")
    }
}

/// `command` with its relative paths made absolute, so that it means the same in another folder.
pub(super) fn anchored(command: &[String]) -> Vec<String> {
    let absolute = |word: &String| {
        // A plain word is a program or a subcommand, even if a folder here has that name.
        let is_path = word.contains(['/', '.']) && Path::new(word).exists();
        let path: PathBuf = is_path.then(|| std::path::absolute(word).ok())??;
        path.into_os_string().into_string().ok()
    };
    command.iter().map(|word| absolute(word).unwrap_or_else(|| word.clone())).collect()
}
