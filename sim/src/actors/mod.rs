//! The parties around the loop. Each decides by asking [`Choices`](crate::engine::choice::Choices), and says
//! what it did, which is all that the judges go by.

pub(crate) mod answer_type;
pub(crate) mod client;
pub(crate) mod form;
#[cfg(feature = "cli")]
pub(crate) mod hosted;
pub(crate) mod inputs;
pub(crate) mod interruption;
mod io;
pub(crate) mod large;
pub(crate) mod model;
pub(crate) mod mutate;
pub(crate) mod provider;
pub(crate) mod refusal;
#[cfg(feature = "cli")]
pub(crate) mod request;
pub(crate) mod retry;
pub(crate) mod server;
mod step;
#[cfg(feature = "cli")]
pub(crate) mod tasks;
mod tool_spec;
pub(crate) mod tools;

pub use io::{Execution, Input, Output};
pub(crate) use step::{Act, Delivery, Exchange, Response, Step};
pub(crate) use tool_spec::ToolSpec;

/// Plain, escaped and non-ASCII text, for prompts, answers and results.
const PHRASES: [&str; 8] = [
    "add 2 and 3",
    "look up the rate",
    "the order has shipped",
    "twelve parts are in bin A",
    "what changed since Monday?",
    "it says \"done\"\non two lines",
    "prix\u{a0}: 5 €, 数据 🦀",
    "C:\\temp <b>&</b>",
];

fn phrase(choices: &mut crate::engine::choice::Choices<'_>, label: &str) -> String {
    let (words, number) = (choices.one_of("phrase", PHRASES), choices.vary("number", 10_000));
    [label, words, " #", itoa::Buffer::new().format(number)].concat()
}

/// `label` and then `number`, without the cost of formatting.
pub(crate) fn numbered(label: &str, number: usize) -> compact_str::CompactString {
    compact_str::CompactString::new(label) + itoa::Buffer::new().format(number)
}
