//! The failure file: a shrunk run as concrete inputs, which outlives the actors that made it.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

pub(crate) use super::secrets::CONCEALED;
use super::{Cause, Secrets, Violation};

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FailureFile {
    version: u32,
    /// Names the subject, which knows how to read the body.
    pub kind: String,
    pub seed: u64,
    #[serde(flatten)]
    pub violation: Violation,
    /// How to reach the subject, and the script.
    #[serde(flatten)]
    pub body: Value,
}

impl FailureFile {
    /// `body` has to be an object.
    pub fn new(
        kind: &str,
        cause: &Cause,
        body: impl Serialize,
        secrets: &Secrets,
    ) -> anyhow::Result<Self> {
        let mut body = serde_json::to_value(body)?;
        secrets.conceal_json(&mut body);
        let violation = cause.violation.clone();
        Ok(Self { version: VERSION, kind: kind.into(), seed: cause.seed, violation, body })
    }

    pub fn from_json(file: Value) -> anyhow::Result<Self> {
        let version = &file["version"];
        ensure!(
            *version == VERSION,
            "this release reads failure files of version {VERSION}, not {version}"
        );
        Ok(serde_json::from_value(file)?)
    }

    pub fn read<Body: DeserializeOwned>(&self) -> anyhow::Result<Body> {
        Body::deserialize(&self.body).context("cannot read the failure file")
    }

    /// Names it for its rule and its content, so that no other is lost. Only its owner may read it,
    /// as it quotes the subject.
    pub fn save(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        let hash = twox_hash::XxHash3_64::oneshot(text.as_bytes()) >> 32;
        let path = folder.join(format!("{}-{hash:08x}.json", self.violation.code));
        let mut options = fs::OpenOptions::new();
        options.write(true).create(true).truncate(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let write = || {
            fs::create_dir_all(folder)?;
            options.open(&path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot save the failure as {}", path.display()))?;
        Ok(path)
    }
}
