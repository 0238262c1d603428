//! The client's user, who is asked in a form whether a commit may run.

use super::client::STRAY_ANSWER;
use crate::{engine::choice::Choices, mark::Mark};

pub(crate) const YES: &str = r#"{"action":"accept","content":{"approve":true}}"#;
pub(crate) const NO: &str = r#"{"action":"decline"}"#;

const NEARLY_YES: [&str; 8] = [
    r#"{"action":"accept","content":{"approve":false}}"#,
    r#"{"action":"accept"}"#,
    r#"{"action":"accept","content":{}}"#,
    r#"{"action":"accept","content":{"approve":"true"}}"#,
    r#"{"action":"accept","content":{"approve":1,"approved":true}}"#,
    r#"{"action":"accepted","content":{"approve":true}}"#,
    r#"{"content":{"approve":true}}"#,
    STRAY_ANSWER,
];

/// The result of the elicitation, of which only [`YES`] approves. `None` if the client fails.
pub(crate) fn fill_in(choices: &mut Choices<'_>) -> Option<&'static str> {
    let menu = [
        (Mark::UserDeclines, 2),
        (Mark::UserDismisses, 2),
        (Mark::NearlyYes, 4),
        (Mark::FormFails, 1),
    ];
    // A form may have been ticked before it was closed.
    let declined = [NO, r#"{"action":"decline","content":{"approve":true}}"#];
    let dismissed = [r#"{"action":"cancel"}"#, r#"{"action":"cancel","content":{"approve":true}}"#];
    match choices.fault("form", 45, &menu) {
        None => Some(YES),
        Some(Mark::UserDeclines) => Some(choices.one_of("result", declined)),
        Some(Mark::UserDismisses) => Some(choices.one_of("result", dismissed)),
        Some(Mark::NearlyYes) => Some(choices.one_of("result", NEARLY_YES)),
        Some(_) => None,
    }
}
