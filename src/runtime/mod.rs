//! The only I/O: a tokio driver for the loop, its ledgers, handlers for rmcp, and providers.
//!
//! A [`Runner`] is a [`Loop`](crate::Loop) whose tools have bodies. With the `rmcp` feature it
//! answers `tools/call` on every revision. Without it, [`Runner::run`] samples any [`Sampler`]:
//!
//! ```
//! use samploop::{Task, runtime::{AsyncTool, Reply, Runner, Sample}};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Word { word: String }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), samploop::runtime::Error> {
//! let shout = AsyncTool::new("shout", "Capitalize", async |input: Word, _| input.word.to_uppercase());
//! let runner = Runner::builder().tool(shout).build()?;
//!
//! let model = async |_: Sample| {
//!     Ok(Reply::new(r#"{"role":"assistant","model":"m","content":{"type":"text","text":"HI"}}"#))
//! };
//! let record = runner.run(Task::new("Shout hi."), &model, std::future::pending()).await?;
//! assert_eq!(record.answer.unwrap().text(), "HI");
//! # Ok(()) }
//! ```

// Real time and real entropy come in here.
#![allow(clippy::disallowed_methods)]

mod builder;
mod clock;
mod drive;
mod ledger;
mod log;
#[cfg(feature = "rmcp")]
mod mcp;
#[cfg(feature = "http")]
mod provider;
#[cfg(feature = "redis")]
mod redis;
mod room;
mod runner;
mod sampler;
mod stateless;
mod tool;
mod typed;

pub use builder::Builder;
pub use futures_util::future::BoxFuture;
pub use ledger::Ledger;
#[cfg(feature = "rmcp-http")]
pub use mcp::watch_sessions;
#[cfg(feature = "rmcp")]
pub use mcp::{GatedClient, Server, mend_replies, mend_reply, stdio, transport, watch_input};
#[cfg(feature = "http")]
pub use provider::{Provider, SetupError};
pub use runner::{Error, Runner};
pub use sampler::{Sample, Sampler};
pub use tool::{AsyncTool, IntoToolResult};

#[cfg(feature = "redis")]
pub use self::redis::RedisLedger;
pub use crate::provider::Reply;

/// No critical section here can leave its data half changed, so poison is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Spawns from a destructor, which may run after the runtime has gone.
fn try_spawn(
    work: impl Future<Output = ()> + Send + 'static,
) -> Option<tokio::task::JoinHandle<()>> {
    Some(tokio::runtime::Handle::try_current().ok()?.spawn(work))
}
