//! One pass over a text, which stops only at the words that come before a secret.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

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
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(cue) = CUE.as_ref().and_then(|cues| cues.find_at(text, from)) {
        let mut end = cue.end();
        let secret = match cue.as_str() {
            "://" | r":\/\/" => embedded::in_url(text, end),
            "BEGIN " => pem::private_key(text, cue.start()),
            "curl " => {
                // The search goes on from here, since other secrets may come first.
                found.extend(embedded::in_curl(text, end));
                None
            }
            "BY '" => embedded::in_sql(text, end),
            "sig=" | "Signature=" => embedded::signature(text, end),
            _ => {
                let name = named::name_around(text, from, cue.range());
                end = name.end;
                if cue.as_str() == "okie" {
                    end = embedded::cookies(text, end, &mut found).unwrap_or(end);
                }
                named::secret_after(text, name.clone()).filter(|_| end == name.end)
            }
        };
        from = secret.as_ref().map_or(end, |secret| secret.end);
        found.extend(secret);
    }
    vendor::find(text, &mut found);
    found.sort_by_key(|span| span.start);
    found
}
