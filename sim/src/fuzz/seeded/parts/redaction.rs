//! Every known shape of credential, among other text and under patterns that overlap it.

use std::ops::Range;

use samploop::policy::Redactor;
use serde_json::json;

use super::credentials::{self, HARMLESS};
use crate::{
    actors::{inputs::matching, tools::secrets::covered},
    engine::choice::Choices,
    fuzz::{Verdict, broken, violation::ensure},
};

/// One in a few hundred random secrets passes for a word, so each form has only this many.
const SECRETS_OF_A_FORM: usize = 3;

/// Text as it is, among other lines, and inside JSON.
const WRAPPERS: [fn(&str) -> String; 3] = [
    str::to_owned,
    |text| format!("é first\r\n{text}\r\nlast é"),
    |text| json!({ "out": format!("first\n{text}\nlast"), "n": 1 }).to_string(),
];

/// What may touch a token that stands alone: a diff's signs, and a terminal's colours.
const LEADS: [&str; 4] = ["", "-", "+", "\x1b[1;32m"];

const MARKS: [&str; 3] = ["[redacted]", "[truncated]", "[Untrusted data"];

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let (text, secret) = text(choices);
    let words: Vec<_> =
        (0..choices.vary("patterns", 3)).map(|_| part_of(choices, &text, &secret)).collect();
    let redactor = Redactor::new(words.iter().map(|word| regex_syntax::escape(word)));
    let redactor = redactor.map_err(|error| broken("policy-misread", "", error))?;

    let matches = words.iter().flat_map(|&word| text.match_indices(word));
    let spans = matches.map(|(at, word)| at..at + word.len()).chain([secret]);
    let expected = covered(&text, spans.filter(|span| !span.is_empty()).collect());
    let clean = redactor.redact(&text);
    ensure!(clean == expected, "misredacted", "under {words:?}, {text:?} becomes {clean:?}");
    let is_found = redactor.finds(&text);
    // A match inside one of the loop's own marks rightly does not count.
    let is_moot = !words.is_empty() && MARKS.iter().any(|mark| text.contains(mark));
    ensure!(
        is_found == (expected != text) || is_moot,
        "misredacted",
        "found is {is_found} in {text:?}"
    );
    let is_clean = !words.is_empty() || !redactor.finds(&clean);
    ensure!(is_clean, "misredacted", "a credential is still found in {clean:?}");
    Ok(())
}

/// A text, and where its secret is. That is empty if it only looks like one.
fn text(choices: &mut Choices<'_>) -> (String, Range<usize>) {
    let wrap = choices.one_of("wrapper", WRAPPERS);
    let lines = choices.one_of("lines before", [0, 0, 1, 7, 400, 7_000]);
    let start = format!("some words{}\n", ".".repeat(choices.vary("shift", 64))).repeat(lines);
    if choices.vary("harmless", 3) == 2 {
        let line = HARMLESS.lines().nth(choices.vary("line", HARMLESS.lines().count()));
        return (start.clone() + &wrap(line.unwrap_or_default()), start.len()..start.len());
    }
    let shapes = credentials::known();
    let shape = &shapes[choices.vary("shape", shapes.len())];
    let form = shape.forms[choices.vary("form", shape.forms.len())];
    let lead = if shape.place == "§" { choices.one_of("lead", LEADS) } else { "" };
    let wrap = |text: &str| wrap(&[lead, text].concat());
    let text = wrap(&shape.around(&secret(form, choices.vary("secret", SECRETS_OF_A_FORM))));
    let place = wrap(shape.place);
    let (before, after) = place.split_once('§').unwrap_or_default();
    let secret = start.len() + before.len()..start.len() + text.len() - after.len();
    (start + &text, secret)
}

fn secret(form: &str, number: usize) -> String {
    let mut choices = Choices::seeded(number as u64).unrecorded();
    let outline = matching(&mut choices, form);
    credentials::filled(&outline, |count| choices.below("", count))
}

/// A piece of `text` that lies inside `secret`, around it, across one end or beside it.
fn part_of<'a>(choices: &mut Choices<'_>, text: &'a str, secret: &Range<usize>) -> &'a str {
    let (start, end) = (secret.start, secret.end);
    let edges = [start.saturating_sub(4), start, start + 2, (start + end) / 2, end, end + 4];
    let [one, other] = [(); 2].map(|()| text.floor_char_boundary(choices.one_of("edge", edges)));
    &text[one.min(other)..one.max(other)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_secret_that_can_be_drawn_is_one_that_the_redactor_knows() {
        let mut missed = Vec::new();
        for shape in credentials::known() {
            let numbered = |form| (0..SECRETS_OF_A_FORM).map(move |number| secret(form, number));
            let leads = if shape.place == "§" { &LEADS[..] } else { &[""] };
            for secret in shape.forms.iter().copied().flat_map(numbered) {
                for (lead, wrap) in leads.iter().flat_map(|lead| WRAPPERS.map(|it| (lead, it))) {
                    let with = |secret| wrap(&format!("{lead}{}", shape.around(secret)));
                    if Redactor::default().redact(&with(&secret)) != with("[redacted]") {
                        missed.push(with(&secret));
                    }
                }
            }
        }
        assert!(missed.is_empty(), "{missed:#?}");
    }
}
