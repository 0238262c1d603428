//! mcp-vcr's YAML, read one entry of `messages` at a time.

use std::fmt;

use samploop::protocol::Document;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{
    CUT_SHORT, Message, Place, Problem,
    head::Style,
    input::Input,
    message::{Spelling, utf8},
    traffic::Traffic,
    wrappers,
};

/// The parser's time grows with the square of the depth, so that is refused before it starts.
const MAX_BRACKETS: usize = 1000;

#[derive(Default)]
pub(super) struct Entries {
    /// That of the list's dashes, once an entry has been seen.
    indent: Option<usize>,
}

impl Entries {
    pub fn starts(&self, line: &[u8]) -> bool {
        let Some(rest) = line.trim_ascii_start().strip_prefix(b"-") else { return false };
        let is_direction = rest.starts_with(b" dir:")
            && rest.windows(3).any(|word| matches!(word, b"c2s" | b"s2c"));
        is_direction
            || rest.starts_with(b" payload:")
            || rest.starts_with(b" t: ")
            || self.indent == Some(indent(line)) && !rest.starts_with(b"-")
    }

    /// Reads the entry whose first line ends at `end`.
    pub fn read(
        &mut self,
        input: &mut Input<'_>,
        traffic: &mut Traffic<'_>,
        mut end: usize,
    ) -> Result<(), Problem> {
        let dash = *self.indent.insert(indent(input.pending()));
        loop {
            let next = input.line_end(end)?;
            let line = &input.pending()[end..next];
            if line.is_empty()
                || indent(line) <= dash && !matches!(line.trim_ascii(), [] | [b'#', ..])
            {
                break;
            }
            end = next;
        }
        let start = input.place;
        match utf8(&input.pending()[..end], start)
            .and_then(|yaml| Ok((yaml, to_json(yaml, start)?)))
        {
            Ok((yaml, json)) => judge(traffic, yaml, &json, start)?,
            Err(problem) => traffic.lose(problem),
        }
        input.consume(end);
        Ok(())
    }
}

fn indent(line: &[u8]) -> usize {
    line.iter().take_while(|&&byte| byte == b' ').count()
}

fn to_json(yaml: &str, start: Place) -> Result<String, Problem> {
    let mut depths = yaml.bytes().scan(0_usize, |depth, byte| {
        *depth = match byte {
            b'[' | b'{' => *depth + 1,
            b']' | b'}' => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    });
    if depths.any(|depth| depth > MAX_BRACKETS) {
        return Err(Problem::new(
            start.line,
            format_args!("over {MAX_BRACKETS} brackets are open"),
        ));
    }
    match yaml_serde::from_str::<[serde_json::Value; 1]>(yaml) {
        Ok([entry]) => Ok(entry.to_string()),
        Err(error) => {
            let text = error.to_string();
            let cause = text.split(" at line ").next().unwrap_or_default();
            let line = error_place(&error, yaml, start).line;
            Err(Problem::new(line, format_args!("the entry is damaged: {cause}")))
        }
    }
}

fn judge(traffic: &mut Traffic<'_>, yaml: &str, json: &str, start: Place) -> Result<(), Problem> {
    let document = Document::parse(json);
    let entry = document.as_ref().map(Document::root).ok();
    // Most of an entry's beginnings are YAML too, but the time is written last.
    match entry.filter(|entry| entry.get("t").as_i64().is_some() && entry.get("payload").exists()) {
        Some(entry) => {
            let (text, from) = (entry.get("payload").raw(), wrappers::sender(entry));
            let message = Message { text, from, start, spelling: Spelling::Yaml(yaml) };
            traffic.judge_whole(&message, Style::Marked)?;
        }
        None => traffic.lose(Problem::new(start.line, CUT_SHORT)),
    }
    Ok(())
}

/// Where the value at `pointer` of an entry's payload is. The parser gives positions only with
/// errors, so this reads up to the value and refuses it.
pub(super) fn place(entry: &str, start: Place, pointer: &str) -> Place {
    let steps = pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
    let path: Vec<_> = ["0".into(), "payload".into()].into_iter().chain(steps).collect();
    let refusal = Seek(&path).deserialize(yaml_serde::Deserializer::from_str(entry)).err();
    refusal.map_or(start, |error| error_place(&error, entry, start))
}

/// The parser puts the end of an entry on the line after its last.
fn error_place(error: &yaml_serde::Error, entry: &str, start: Place) -> Place {
    error.location().map_or(start, |at| Place {
        line: start.line + at.line().min(entry.lines().count()).saturating_sub(1) as u64,
        column: at.column().saturating_sub(1),
    })
}

struct Seek<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("nothing")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let [step, rest @ ..] = self.0 {
            for _ in 0..step.parse().unwrap_or(0) {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(Seek(rest))?;
        }
        Err(serde::de::Error::custom("here"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        if let [step, rest @ ..] = self.0 {
            while let Some(key) = members.next_key::<String>()? {
                if key == *step {
                    return members.next_value_seed(Seek(rest));
                }
                members.next_value::<IgnoredAny>()?;
            }
        }
        Err(serde::de::Error::custom("here"))
    }
}
