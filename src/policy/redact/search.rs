//! One pass over a text, which stops only at the words that come before a secret.

use std::{ops::Range, sync::LazyLock};

use regex::{Match, Regex};

use super::{embedded, named, pem, vendor};

/// A part of each name of a secret, and what comes before the other secrets.
///
/// `regex` sorts literals into 16 buckets by their order and by their first letters, case aside.
/// It is quickest when each bucket has one beginning, so the first 16 here have all of them.
const CUES: &str = concat!(
    r"://|:\\/\\/|BEGIN |curl |BY '|sig=|pass|pwd|_pat|_pw|cret|token|key|auth|okie|bearer|",
    "Signature=|Pass|PASS|Pwd|PWD|_PAT|_PW|CRET|cred|Cred|CRED|Token|TOKEN|Key|KEY|Auth|AUTH|",
    "Bearer|BEARER",
);

static CUE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(CUES).ok());

/// Where `text` holds a credential of a common shape. The spans are in order, and may overlap.
pub(crate) fn credentials(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(cue) = CUE.as_ref().and_then(|cues| cues.find_at(text, from)) {
        from = follow(text, from, cue, &mut found);
    }
    vendor::find(text, &mut found);
    found.sort_by_key(|span| span.start);
    found
}

/// Adds the secrets that `cue` leads to, none of them before `from`, and says where to go on.
fn follow(text: &str, from: usize, cue: Match<'_>, found: &mut Vec<Range<usize>>) -> usize {
    let mut end = cue.end();
    let secret = match cue.as_str() {
        "://" | r":\/\/" => embedded::in_url(text, end),
        "BEGIN " => pem::private_key(text, cue.start()),
        "BY '" => embedded::in_sql(text, end),
        "sig=" | "Signature=" => embedded::signature(text, end),
        "curl " => {
            // Other secrets may stand between the command's name and its password.
            found.extend(embedded::in_curl(text, end));
            return end;
        }
        keyword => {
            let name = named::name_around(text, from, cue.range());
            if keyword == "okie"
                && let Some(header_end) = embedded::cookies(text, name.end, found)
            {
                return header_end;
            }
            end = name.end;
            named::secret_after(text, name)
        }
    };
    found.extend(secret.clone());
    secret.map_or(end, |secret| secret.end)
}
