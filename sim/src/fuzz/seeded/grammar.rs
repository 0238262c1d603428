//! Writes JSON by the rules in `messages.txt`.
//!
//! A rule is `Name = option | option`, and goes on over indented lines. An option is the name of an
//! earlier rule, or text that may hold these:
//!
//! | Sign | Stands for |
//! |---|---|
//! | `<a\|b>` | One of the options |
//! | `<?a>`, `<~a>` | The same or nothing: one time in two, and one in six |
//! | `<*a>`, `<+a>` | A list of up to two, and of one to three |
//! | `<^a>`, `<@a>`, `§` | An id that is owed a result; a list with an item for each; that item's id |
//! | `<40×a>`, `№`, `¶` | Forty of `a`; two digits that are new; a line break |
//! | `!` before an option | It is taken only if it is the aim |
//!
//! Each text has an *aim*: one option, drawn evenly from all that its rule can reach. So a rare
//! field comes up as often as a common one, and no fault hides behind another.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    ops::Range,
    sync::{Arc, LazyLock},
};

use crate::engine::choice::Choices;

static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::read(include_str!("messages.txt")));

/// A text by `rule`, and where its aim stands. If `is_rare`, that is one of the options with a `!`.
pub(super) fn write(
    choices: &mut Choices<'_>,
    rule: &str,
    is_rare: bool,
) -> (String, Range<usize>) {
    let Some(group) = RULES.named.get(rule) else { return Default::default() };
    let mut aims = group.aims.iter().copied().filter(|&aim| RULES.is_rare[aim] || !is_rare);
    let aim =
        choices.vary("aim", aims.clone().count() + 1).checked_sub(1).and_then(|at| aims.nth(at));
    let text = String::with_capacity(1024);
    let mut writer =
        Writer { choices, text, aimed: 0..0, number: 0, owed: Vec::new(), answered: 0..0 };
    writer.group(group, aim);
    (writer.text, writer.aimed)
}

#[derive(Default)]
struct Rules {
    named: BTreeMap<&'static str, Arc<Group>>,
    /// For each option, by its number.
    is_rare: Vec<bool>,
}

struct Group {
    sign: Option<char>,
    /// Those that are only taken as the aim come last.
    options: Vec<Alternative>,
    usual: usize,
    /// The numbers of all options in it, in order.
    aims: Vec<usize>,
}

struct Alternative {
    /// Absent if it only names a rule, whose own options are the aims.
    number: Option<usize>,
    is_rare: bool,
    parts: Vec<Part>,
}

enum Part {
    Text(String),
    Number,
    Answered,
    Group(Arc<Group>),
}

impl Rules {
    fn read(file: &'static str) -> Self {
        let (mut rules, mut bodies) = (Self::default(), Vec::<(_, String)>::new());
        for line in file.lines().filter(|line| !line.starts_with('#')) {
            match (line.split_once(" =").filter(|_| !line.starts_with(' ')), bodies.last_mut()) {
                (Some((name, body)), _) => bodies.push((name, body.into())),
                (None, Some((_, body))) => body.push_str(line.trim()),
                (None, None) => {}
            }
        }
        for (name, body) in bodies {
            let group = rules.group(&mut body.as_str());
            rules.named.insert(name, group);
        }
        rules
    }

    /// Reads up to the `>` that closes it.
    fn group(&mut self, rest: &mut &str) -> Arc<Group> {
        let sign = rest.chars().next().filter(|sign| "?~*+^@".contains(*sign));
        *rest = &rest[usize::from(sign.is_some())..];
        let mut options = vec![self.option(rest)];
        while take(rest, '|') {
            options.push(self.option(rest));
        }
        take(rest, '>');
        options.sort_by_key(|option| option.is_rare);
        let mut aims: BTreeSet<_> = options.iter().filter_map(|option| option.number).collect();
        for part in options.iter().flat_map(|option| &option.parts) {
            if let Part::Group(inner) = part {
                aims.extend(&inner.aims);
            }
        }
        let usual = options.iter().filter(|option| !option.is_rare).count();
        Arc::new(Group { sign, options, usual, aims: aims.into_iter().collect() })
    }

    fn option(&mut self, rest: &mut &str) -> Alternative {
        *rest = rest.trim_start();
        let (is_rare, mut parts, mut is_aim) = (take(rest, '!'), Vec::new(), true);
        loop {
            let text;
            (text, *rest) =
                rest.split_at(rest.find(['<', '>', '|', '№', '§']).unwrap_or(rest.len()));
            let text = if rest.starts_with(['<', '№', '§']) { text } else { text.trim_end() };
            let repeated =
                text.split_once('×').and_then(|(n, it)| Some(it.repeat(n.parse().ok()?)));
            match self.named.get(text) {
                Some(rule) => parts.push(Part::Group(rule.clone())),
                None => {
                    parts.push(Part::Text(repeated.clone().unwrap_or(text.replace('¶', "\r\n"))))
                }
            }
            is_aim &= repeated.is_none() && !self.named.contains_key(text);
            if take(rest, '<') {
                parts.push(Part::Group(self.group(rest)));
            } else if take(rest, '№') {
                parts.push(Part::Number);
            } else if take(rest, '§') {
                parts.push(Part::Answered);
            } else {
                let number = (is_aim || is_rare).then_some(self.is_rare.len());
                self.is_rare.push(is_rare);
                return Alternative { number, is_rare, parts };
            }
        }
    }
}

fn take(rest: &mut &str, sign: char) -> bool {
    rest.strip_prefix(sign).map(|after| *rest = after).is_some()
}

impl Part {
    fn holds(&self, aim: usize) -> bool {
        matches!(self, Self::Group(group) if group.aims.binary_search(&aim).is_ok())
    }
}

struct Writer<'w, 'c> {
    choices: &'w mut Choices<'c>,
    text: String,
    aimed: Range<usize>,
    number: usize,
    /// Where the ids stand that have no result yet, and the one that is being answered.
    owed: Vec<Range<usize>>,
    answered: Range<usize>,
}

impl Writer<'_, '_> {
    fn group(&mut self, group: &Group, aim: Option<usize>) {
        let mut owed =
            if group.sign == Some('@') { std::mem::take(&mut self.owed) } else { vec![] };
        if owed.len() > 1 && self.choices.chance("reversed", 25) {
            owed.reverse();
        }
        let count = match group.sign {
            Some('@') => owed.len(),
            Some('?') => self.choices.vary("present", 2),
            Some('~') => self.choices.vary("present", 6) / 5,
            Some('*') => self.choices.vary("items", 3),
            Some('+') => 1 + self.choices.vary("items", 3),
            _ => 1,
        };
        let count = count.max(usize::from(aim.is_some() && group.sign != Some('@')));
        let (start, aimed) = (self.text.len(), aim.map(|_| self.choices.vary("item", count)));
        for index in 0..count {
            if self.text.len() > start && !self.text.ends_with(',') {
                self.text.push(',');
            }
            if let Some(id) = owed.get(index) {
                self.answered = id.clone();
            }
            self.option(group, aim.filter(|_| aimed == Some(index)));
        }
        if group.sign == Some('^') {
            self.owed.push(start..self.text.len());
        }
    }

    fn option(&mut self, group: &Group, aim: Option<usize>) {
        let leads = |option: &Alternative, aim| {
            option.number == Some(aim) || option.parts.iter().any(|part| part.holds(aim))
        };
        let index = self.among(&group.options, aim, leads);
        let index =
            index.or_else(|| (group.usual > 0).then(|| self.choices.vary("option", group.usual)));
        let Some(option) = index.map(|index| &group.options[index]) else { return };
        let (start, aimed) = (self.text.len(), self.among(&option.parts, aim, Part::holds));
        for (index, part) in option.parts.iter().enumerate() {
            match part {
                Part::Text(text) => self.push(text),
                Part::Answered => self.text.extend_from_within(self.answered.clone()),
                Part::Group(inner) => self.group(inner, aim.filter(|_| aimed == Some(index))),
                Part::Number => {
                    self.number += 1;
                    write!(self.text, "{:02}", self.number).ok();
                }
            }
        }
        if aim.is_some() && option.number == aim {
            self.aimed = start..self.text.len();
        }
    }

    /// The index of one of the `items` that lead to the aim, if there is one.
    fn among<T>(
        &mut self,
        items: &[T],
        aim: Option<usize>,
        leads: impl Fn(&T, usize) -> bool,
    ) -> Option<usize> {
        let aim = aim?;
        let ways: Vec<_> = (0..items.len()).filter(|&index| leads(&items[index], aim)).collect();
        ways.get(self.choices.vary("way", ways.len())).copied()
    }

    /// What was left out takes a comma with it.
    fn push(&mut self, mut text: &str) {
        if self.text.ends_with(['{', '[', ',']) {
            text = text.strip_prefix(',').unwrap_or(text);
        }
        if text.starts_with(['}', ']']) && self.text.ends_with(',') {
            self.text.pop();
        }
        self.text.push_str(text);
    }
}

#[cfg(test)]
mod tests {
    use samploop::protocol::Document;

    use super::*;

    #[test]
    fn every_message_is_json() {
        for rule in ["Transcript", "Params", "Reply", "Request", "Response"] {
            for seed in 0..2000 {
                let (text, _) = write(&mut Choices::seeded(seed).unrecorded(), rule, false);
                assert!(Document::parse(&text).is_ok(), "{text}");
            }
        }
    }
}
