//! What each wording of a client's error means, in any letter case and under any code.

use samploop::machine::Failure;

use super::same;
use crate::{engine::choice::Choices, fuzz::Verdict};

const DENIALS: &str = "User denied it|The user has rejected it|user was refused|User declined it|\
    Approval denied|Sampling was rejected|Sampling request refused|The user has cancelled|\
    User canceled|It was not approved|I do not approve|Denied by the user|Rejected by a human|\
    Declined by an operator|Refused by admin|Cancelled by user|Canceled by the admin|\
    Request denied|Permission denied.|Error: request rejected|Request declined";

const OUTAGES: &str = "Rate limit|rate_limit|ratelimited|Too many requests|Overloaded|Unavailable|\
    Bad gateway|Gateway timeout|Internal server error|api_error|server_error|fetch failed|\
    read ECONNRESET|Connection error|Connection reset|Connection refused|Network error|\
    The model failed|Provider error|The model is busy|The provider timed out|408|429|500 Oops|\
    HTTP 503|Status: 529|with code 520|Error 502";

/// Each may be a no, so beside an outage it has to stop a retry.
const DOUBTS: &str = "denied|denial|rejection|declining|approve it|consent|permission|permitted|allowed|policy|cancel";

const OTHERS: &str = "Timeout|Request timed out|Internal error|Found 500 rows|HTTP 404|HTTP 5000|\
    Status 510|The superuser denied|Request denied for now|";

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let code = choices.one_of("code", [-32603, -32000, 0, -32602, -32601, -1]);
    let spell: fn(&str) -> String =
        choices.one_of("case", [str::to_owned, str::to_uppercase, str::to_lowercase]);
    let passing = if code == -32601 { Failure::Permanent } else { Failure::Provider };
    let (wordings, before, meaning) = choices.one_of(
        "wordings",
        [
            (DENIALS, "", Failure::Denied),
            (DENIALS, "Overloaded: ", Failure::Denied),
            (OUTAGES, "", passing),
            (DOUBTS, "Overloaded, see ", Failure::Permanent),
            (OTHERS, "", Failure::Permanent),
        ],
    );
    let meaning = if code == -1 { Failure::Denied } else { meaning };
    wordings.split('|').try_for_each(|words| {
        let message = spell(&[before, words].concat());
        same(&message, Failure::from_error(code, &message), meaning)
    })
}
