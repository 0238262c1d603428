//! A bounded tool loop for MCP sampling.
//!
//! The core owns no clock, socket, thread or random source, and runs no tool. A [`Run`] takes
//! [`Event`]s and gives [`Action`]s; you supply the time, a random id and the I/O. This is a whole
//! driver, with a scripted model in place of a client:
//!
//! ```
//! use samploop::{protocol::*, *};
//!
//! let clock = Tool::new("clock", "Tell the time", &serde_json::json!({ "type": "object" }))?;
//! let config = Loop::new(Catalog::new([clock])?);
//! let peer = Peer::with_tools(Revision::V2025_11_25);
//! let mut replies = [
//!     r#"{"role":"assistant","model":"m","content":{"type":"tool_use","id":"1","name":"clock","input":{}}}"#,
//!     r#"{"role":"assistant","model":"m","content":{"type":"text","text":"It is noon."}}"#,
//! ].into_iter();
//!
//! let (id, now) = (Hex([7; 16]), 0);
//! let mut run = Run::start(config.into(), Task::new("What time is it?"), peer, id, now);
//! while let Some(action) = run.poll() {
//!     match action {
//!         Action::Sample { request, .. } => {
//!             let reply = Document::parse(replies.next().unwrap())?;
//!             run.handle(now, Event::Reply { request, result: reply.root(), usage: None });
//!         }
//!         Action::Execute(call) => {
//!             let result = ToolResult::Text("12:00".into());
//!             run.handle(now, Event::ToolDone { call: call.key(), result });
//!         }
//!         Action::Finish(record) => assert_eq!(record.answer.unwrap().text(), "It is noon."),
//!         _ => {}
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module imports only from those listed before it.
pub mod protocol;

pub mod policy;

pub mod admit;

pub mod machine;

pub mod binding;

pub mod gate;

pub mod provider;

#[cfg(feature = "tokio")]
pub mod runtime;

pub use machine::{Action, Call, Ending, Event, Loop, Record, Run, Task, ToolResult};
pub use policy::{Budget, Catalog, Class, Policy, Tool};
pub use protocol::Mode;

#[cfg(all(doctest, feature = "rmcp", feature = "redis"))]
#[doc = include_str!("../docs/embed.md")]
#[doc = include_str!("../docs/approval.md")]
#[doc = include_str!("../docs/policy.md")]
#[doc = include_str!("../docs/deploy.md")]
#[doc = include_str!("../docs/tools.md")]
#[doc = include_str!("../docs/tasks.md")]
struct EmbeddingGuide;

#[cfg(all(doctest, feature = "rmcp"))]
#[doc = include_str!("../README.md")]
struct Readme;
