//! The YAML of mcp-vcr, VCR.py and Ruby VCR, read one entry of its list at a time.

use samploop::protocol::{Document, Json};

use super::{
    CUT_SHORT, Message, Place, Problem,
    head::Style,
    input::Input,
    layout::Layout,
    message::{Spelling, utf8},
    recordings,
    traffic::Traffic,
    wrappers,
    yaml_json::{self, Anchors, Converted},
};

#[derive(Default)]
pub(super) struct Entries {
    /// That of the list's dashes, once an entry has been seen.
    indent: Option<usize>,
    /// Whose list it is, if it is a cassette's.
    cassette: Option<Layout>,
    anchors: Anchors,
}

impl Entries {
    /// Returns the recorder if `line` opens the list of a cassette.
    pub fn opens_cassette(&mut self, line: &[u8]) -> Option<Layout> {
        let line = line.trim_ascii_end();
        let key = line.strip_suffix(b":").or_else(|| line.strip_suffix(b": []"))?;
        let layout = Layout::of_cassette(unquoted(key))?;
        self.cassette = Some(layout);
        self.indent = None;
        Some(layout)
    }

    /// Whether `line` is another key of a cassette, such as its version.
    pub fn is_beside_cassette(&self, line: &[u8]) -> bool {
        let key = line.split(|&byte| byte == b':').next().unwrap_or_default();
        matches!(unquoted(key), b"version" | b"recorded_with") && self.cassette.is_some()
    }

    pub fn starts(&self, line: &[u8]) -> bool {
        let Some(rest) = line.trim_ascii_start().strip_prefix(b"-") else { return false };
        if rest.starts_with(b"-") {
            return false;
        } else if self.cassette.is_some() {
            return self.indent.is_none_or(|dash| dash == indent(line));
        }
        let is_direction = rest.starts_with(b" dir:")
            && rest.windows(3).any(|word| matches!(word, b"c2s" | b"s2c"));
        is_direction
            || rest.starts_with(b" payload:")
            || rest.starts_with(b" t: ")
            || self.indent == Some(indent(line))
    }

    /// Reads the entry whose first line ends at `end`.
    pub fn read(
        &mut self,
        input: &mut Input<'_>,
        traffic: &mut Traffic<'_>,
        mut end: usize,
    ) -> Result<(), Problem> {
        let dash = indent(input.pending());
        self.indent = Some(dash);
        loop {
            let next = input.line_end(end)?;
            let line = &input.pending()[end..next];
            // A quoted string that ends in a line break closes at the start of a line.
            let is_filler = matches!(line.trim_ascii(), [] | [b'#', ..] | [b'\'']);
            if line.is_empty() || indent(line) <= dash && !is_filler {
                break;
            }
            end = next;
        }
        let start = input.place;
        let yaml = utf8(&input.pending()[..end], start);
        match yaml.and_then(|yaml| yaml_json::convert(yaml, start, &mut self.anchors)) {
            Ok(converted) => self.judge(traffic, &converted, start)?,
            Err(problem) => traffic.lose(problem),
        }
        input.consume(end);
        Ok(())
    }

    fn judge(
        &self,
        traffic: &mut Traffic<'_>,
        Converted { json, places }: &Converted,
        start: Place,
    ) -> Result<(), Problem> {
        let spelling = Spelling::Yaml { places, offset: 0 };
        let list = Message { spelling, ..Message::verbatim(json, start) };
        let document = Document::parse(json);
        let root = document.as_ref().map_or(Json::ABSENT, Document::root);
        let entry = root.items().next().unwrap_or(Json::ABSENT);
        let [time, payload] = entry.fields(["t", "payload"]);
        if self.cassette.is_some() && entry.members().next().is_some() {
            recordings::exchange(traffic, &list, entry);
        // Most of an entry's beginnings are YAML too, but mcp-vcr writes the time last.
        } else if time.as_i64().is_some() && payload.exists() {
            traffic.layout = Some(Layout::McpVcr);
            let message = list.part(payload, wrappers::sender(entry));
            traffic.judge_whole(&message, Style::Marked)?;
        } else {
            traffic.lose(Problem::new(start.line, CUT_SHORT));
        }
        Ok(())
    }
}

fn unquoted(key: &[u8]) -> &[u8] {
    match key {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        _ => key,
    }
}

fn indent(line: &[u8]) -> usize {
    line.iter().take_while(|&&byte| byte == b' ').count()
}
