//! Every known shape of credential, among other text and under patterns that overlap it.

use std::{ops::Range, sync::LazyLock};

use samploop::{
    Policy,
    admit::{self, Context, Rule},
    policy::Redactor,
    protocol::{Document, Kind},
};
use serde_json::json;

use super::{
    credentials::{self, HARMLESS, WRAPPERS},
    names,
};
use crate::{
    actors::{inputs::matching, tools::secrets::covered},
    engine::choice::Choices,
    fuzz::{Verdict, broken, violation::ensure},
};

/// One in a few hundred random secrets passes for a word, so each form has only this many.
const SECRETS_OF_A_FORM: usize = 3;

/// Rarer forms and places, and the values next to each threshold. The form of a line's secret, if
/// it has one, stands between `«` and `»`. `¶` is a line break, and `␛` an escape. In a form, `＠`
/// and `％` are the plain signs, which would be wildcards there.
const RARER: &str = include_str!("rarer.txt");

/// What may touch a token that stands alone: a diff's signs, and a terminal's colours.
const LEADS: [&str; 4] = ["", "-", "+", "\x1b[1;32m"];

const MARKS: [&str; 3] = ["[redacted]", "[truncated]", "[Untrusted data"];

/// An input is for this many examples, since one costs less than the input does.
const BATCH: usize = 12;

/// A place, with `§` for its secret, and the secrets that may stand there.
struct Example {
    place: String,
    secrets: Vec<String>,
}

static EXAMPLES: LazyLock<Vec<Example>> = LazyLock::new(|| {
    let example = |place: &str, forms: &[&str]| {
        let numbered = |&form| (0..SECRETS_OF_A_FORM).map(move |number| secret(form, number));
        let place = place.replace('¶', "\n").replace('␛', "\x1b");
        Example { place, secrets: forms.iter().flat_map(numbered).collect() }
    };
    let lines = HARMLESS.lines().chain(RARER.lines()).map(|line| {
        match line.split(['«', '»']).collect::<Vec<_>>()[..] {
            [before, form, after] => example(&[before, "§", after].concat(), &[form]),
            _ => example(line, &[]),
        }
    });
    credentials::known().iter().map(|it| example(it.place, &it.forms)).chain(lines).collect()
});

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    names::check(choices)?;
    let (first, variant) = (choices.vary("example", EXAMPLES.len()), choices.vary("variant", 144));
    let example = |number: usize| &EXAMPLES[(first + number) % EXAMPLES.len()];
    let shift = " ".repeat(choices.vary("shift", 64)) + "\n";
    for number in 0..BATCH {
        let (text, secret) = example(number).text(&shift, variant + number);
        redacts(&text, secret, &[])?;
    }
    example(0).goes_in_every_use(variant)?;
    (0..BATCH).try_for_each(|number| example(number).hides_no_other(variant))?;

    let lines = [7_000, 400].get(31 - choices.vary("lines before", 32)).unwrap_or(&1);
    let (text, secret) = example(0).text(&format!("some words{shift}").repeat(*lines), variant);
    let words: Vec<_> = (0..choices.one_of("patterns", [0, 0, 1, 2]))
        .map(|_| part_of(choices, &text, &secret))
        .collect();
    redacts(&text, secret, &words)
}

/// `words` are the policy's own patterns.
fn redacts(text: &str, secret: Range<usize>, words: &[&str]) -> Verdict {
    let redactor = Redactor::new(words.iter().map(|word| regex_syntax::escape(word)));
    let redactor = redactor.map_err(|error| broken("policy-misread", "", error))?;
    let matches = words.iter().flat_map(|&word| text.match_indices(word));
    let spans = matches.map(|(at, word)| at..at + word.len()).chain([secret]);
    let expected = covered(text, spans.filter(|span| !span.is_empty()).collect());
    let clean = redactor.redact(text);
    ensure!(clean == expected, "misredacted", "under {words:?}, {text:?} becomes {clean:?}");
    let is_found = redactor.finds(text);
    // A match inside one of the loop's own marks rightly does not count.
    let is_moot = !words.is_empty() && MARKS.iter().any(|mark| text.contains(mark));
    ensure!(
        is_found == (expected != text) || is_moot,
        "misredacted",
        "found is {is_found} in {text:?}"
    );
    let is_clean = !words.is_empty() || !is_found || !redactor.finds(&clean);
    ensure!(is_clean, "misredacted", "a credential is still found in {clean:?}");
    Ok(())
}

impl Example {
    fn secret(&self, variant: usize) -> &str {
        self.secrets.get(variant % self.secrets.len().max(1)).map_or("", String::as_str)
    }

    /// It after `start`, and where its secret is. That is empty if it only looks like one.
    fn text(&self, start: &str, variant: usize) -> (String, Range<usize>) {
        let lead = if self.place == "§" { LEADS[variant / 36 % 4] } else { "" };
        // One with an escaped slash is inside JSON already.
        let wrappers = if self.place.contains(r"\/") { 2 } else { 3 };
        let wrap = |text: &str| WRAPPERS[variant / 12 % wrappers](&[lead, text].concat());
        let (place, text) =
            (wrap(&self.place), wrap(&self.place.replace('§', self.secret(variant))));
        let (before, after) = place.split_once('§').unwrap_or(("", &text));
        let secret = start.len() + before.len()..start.len() + text.len() - after.len();
        ([start, &text].concat(), secret)
    }

    /// Whatever becomes of it, another secret between two of its words is taken out.
    fn hides_no_other(&self, variant: usize) -> Verdict {
        let (text, redactor) = (self.place.replace('§', self.secret(variant)), Redactor::default());
        for (at, _) in text.match_indices(' ') {
            let (before, after) = text.split_at(at);
            let both = format!("{before} https://app:Tr0ub4dor99x@db/shop{after}");
            let clean = redactor.redact(&both);
            ensure!(!clean.contains("4dor99x"), "misredacted": "inner", "{both:?} becomes {clean:?}");
        }
        Ok(())
    }

    /// It is found twice in one text and in structured content, and no cut makes a new secret.
    fn goes_in_every_use(&self, variant: usize) -> Verdict {
        let [text, clean] = [self.secret(variant), MARKS[0]].map(|it| self.place.replace('§', it));
        let policy = Policy::default();
        let [twice, expected] =
            [&text, &clean].map(|it| format!("{it}\n{}\n{it}", "so ".repeat(60)));
        let redacted = policy.redactor.redact(&twice);
        ensure!(redacted == expected, "misredacted", "{twice:?} becomes {redacted:?}");

        for (at, _) in clean.char_indices().skip(variant % 4).step_by(4) {
            let cut = [&clean[..at], MARKS[1]].concat();
            ensure!(
                !policy.redactor.finds(&cut),
                "misredacted",
                "a credential is found in {cut:?}"
            );
        }

        let is_object = Document::parse(&text).is_ok_and(|it| it.root().kind() == Kind::Object);
        let structured =
            if is_object { text.clone() } else { json!({ "out": [text] }).to_string() };
        let params = format!(
            r#"{{"messages":[{{"content":{{"type":"tool_result","structuredContent":{structured}}}}}]}}"#
        );
        let document = Document::parse(&params).map_err(|error| broken("not-json", "", error))?;
        let findings = admit::request(
            document.root(),
            &Context { policy: Some(&policy), ..Context::default() },
        );
        let is_found = findings.iter().any(|finding| finding.rule == Rule::SensitiveData);
        ensure!(is_found == (text != clean), "misredacted": "admission", "found is {is_found} in {structured}");
        Ok(())
    }
}

fn secret(form: &str, number: usize) -> String {
    let mut choices = Choices::seeded(number as u64).unrecorded();
    let outline = matching(&mut choices, form);
    let filled = credentials::filled(&outline, |count| choices.below("", count));
    filled.replace('＠', "@").replace('％', "%")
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
    fn every_example_that_can_be_drawn_is_one_that_the_redactor_knows() {
        for example in EXAMPLES.iter() {
            for variant in 0..if example.place == "§" { 144 } else { 36 } {
                let (text, secret) = example.text("\n", variant);
                assert_eq!(redacts(&text, secret, &[]), Ok(()));
            }
            assert_eq!((0..12).try_for_each(|variant| example.goes_in_every_use(variant)), Ok(()));
            assert_eq!((0..12).try_for_each(|variant| example.hides_no_other(variant)), Ok(()));
        }
    }
}
