//! What a client may send between any two steps of a call.

use super::client::{Client, STRAY_ANSWER, cancelled, response};
use crate::{engine::choice::Choices, mark::Mark};

/// An id that nobody uses, as JSON.
pub(crate) const STRAY_ID: &str = r#""stray""#;

const PROGRESS: &str = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":0,"progress":1}}"#;

const JUNK: [&str; 5] = [
    "not json",
    "[]",
    "{}",
    r#"{"jsonrpc":"2.0","id":"#,
    r#"{"jsonrpc":"2.0","method":"notifications/cancelled"}"#,
];

/// The connection at this moment. Ids are JSON.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    pub has_session: bool,
    /// The id of the last call or retry.
    pub call: Option<&'a str>,
    /// An id that no call has.
    pub stray_call: Option<&'a str>,
    /// The id of the last sampling request under the other type, unless a request has that one.
    pub retyped_request: Option<&'a str>,
}

impl Moment<'_> {
    pub fn menu(&self) -> [(Mark, u32); 7] {
        let when = u32::from;
        [
            (Mark::Cancel, 6 * when(self.call.is_some())),
            (Mark::RetypedReply, 2 * when(self.retyped_request.is_some())),
            (Mark::StrayReply, when(self.has_session)),
            (Mark::StrayCancel, when(self.stray_call.is_some())),
            (Mark::Ping, when(self.has_session)),
            (Mark::Progress, when(self.has_session)),
            (Mark::Junk, 1),
        ]
    }

    /// The message that delivers `fault`. `None` for a fault that is not on the menu.
    pub fn message(
        &self,
        choices: &mut Choices<'_>,
        client: &mut Client,
        fault: Mark,
    ) -> Option<String> {
        Some(match fault {
            Mark::Cancel => cancelled(self.call?),
            Mark::RetypedReply => response(self.retyped_request?, "result", STRAY_ANSWER),
            Mark::StrayReply => {
                let id = choices.one_of("stray id", [STRAY_ID, "9999", "null"]);
                response(id, "result", STRAY_ANSWER)
            }
            Mark::StrayCancel => cancelled(self.stray_call?),
            Mark::Ping => client.request("ping", 0, |_| {}).1,
            Mark::Progress => PROGRESS.into(),
            Mark::Junk => choices.one_of("junk", JUNK).into(),
            _ => return None,
        })
    }
}
