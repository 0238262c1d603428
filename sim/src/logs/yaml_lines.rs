//! The lines of many values of a YAML entry, in one pass.
//!
//! [`yaml::place`](super::yaml::place) parses the entry again for each value. But a string that the
//! parser lends shows where it is, and most faulty values are such a string or have one as a key.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{
    Deserialize,
    de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor},
};

use crate::judge::wire::Finding;

const ROOT: &str = "/0/payload";

/// By pointer, how many lines come before a finding's value. It leaves out those it is not sure of.
pub(super) fn of(entry: &str, findings: &[Finding]) -> BTreeMap<String, u64> {
    let offsets = findings.iter().map(|finding| (format!("{ROOT}{}", finding.pointer), None));
    let mut walk = Walk { entry, pointer: String::new(), offsets: offsets.collect() };
    if walk.deserialize(yaml_serde::Deserializer::from_str(entry)).is_err() {
        return BTreeMap::new();
    }
    let ends: Vec<_> = memchr::memchr_iter(b'\n', entry.as_bytes()).collect();
    let line = |(pointer, offset): (String, Option<usize>)| {
        let offset = offset?;
        Some((pointer[ROOT.len()..].into(), ends.partition_point(|&end| end < offset) as u64))
    };
    walk.offsets.into_iter().filter_map(line).collect()
}

struct Walk<'a> {
    entry: &'a str,
    pointer: String,
    offsets: BTreeMap<String, Option<usize>>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl Walk<'_> {
    /// Notes that the current value starts on the line of `text`, or at a brace just before it.
    fn starts_at(&mut self, text: &str, is_key: bool) {
        let Some(offset) = self.offsets.get_mut(&self.pointer) else { return };
        let at = text.as_ptr().addr().checked_sub(self.entry.as_ptr().addr());
        *offset = at
            .and_then(|at| self.entry.get(..at))
            .filter(|before| !may_start_earlier(before))
            .map(|before| {
                let opener = before.trim_end_matches(['"', '\'']).trim_end().strip_suffix('{');
                opener.filter(|_| is_key).unwrap_or(before).len()
            });
    }
}

/// Whether a string opens its line after one with an anchor, a tag or a comment, which may be its own.
fn may_start_earlier(before: &str) -> bool {
    let mut lines = before.trim_end_matches([' ', '"', '\'']).rsplit('\n');
    lines.next() == Some("") && lines.next().is_some_and(|line| line.contains(['&', '!', '#']))
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $value)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for &mut Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON's types")
    }

    pass_over!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<(), E> {
        self.starts_at(text, false);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let length = self.pointer.len();
        for index in 0_usize.. {
            self.pointer.extend(["/", itoa::Buffer::new().format(index)]);
            let item = items.next_element_seed(&mut *self)?;
            self.pointer.truncate(length);
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (length, mut is_first) = (self.pointer.len(), true);
        while let Some(Key(key)) = members.next_key()? {
            if std::mem::take(&mut is_first) {
                self.starts_at(&key, true);
            }
            self.pointer.extend(["/", &key.replace('~', "~0").replace('/', "~1")]);
            members.next_value_seed(&mut *self)?;
            self.pointer.truncate(length);
        }
        Ok(())
    }
}
