//! A window on a log that holds one line or one JSON value at a time.

use std::io::{ErrorKind, Read};

use serde::de::IgnoredAny;

use super::{Place, Problem, decoded};

/// The size of the longest line or message.
pub const MAX_BYTES: usize = 64 << 20;
/// Small enough to stay in the processor's cache.
const CHUNK: usize = 256 << 10;

pub(super) struct Input<'a> {
    reader: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    ended: bool,
    /// Where the pending bytes start.
    pub place: Place,
}

impl<'a> Input<'a> {
    pub fn new(log: &'a mut dyn Read) -> Self {
        let (reader, place) = (Box::new(decoded(log)), Place { line: 1, column: 0 });
        Self { reader, buffer: vec![0; CHUNK], start: 0, end: 0, ended: false, place }
    }

    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.place = self.place.after(&self.pending()[..bytes]);
        self.start += bytes;
    }

    /// Like `consume`, for a length that `line_end` gave, without reading the line again.
    pub fn consume_line(&mut self, length: usize) {
        self.start += length;
        self.place = Place { line: self.place.line + 1, column: 0 };
    }

    /// The end of the line that goes on at `from`, its line feed included.
    pub fn line_end(&mut self, from: usize) -> Result<usize, Problem> {
        let found = self.find(from, |bytes| memchr::memchr(b'\n', bytes))?;
        Ok(found.map_or(self.pending().len(), |at| at + 1))
    }

    /// Makes line feeds of the carriage returns in the first `length` pending bytes. Returns whether
    /// there were any.
    pub fn end_lines_at_returns(&mut self, length: usize) -> bool {
        let text = &mut self.buffer[self.start..self.start + length];
        let has_returns = text.contains(&b'\r');
        text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        has_returns
    }

    /// The first byte from `from` that is not white space, and its position.
    pub fn peek(&mut self, from: usize) -> Result<Option<(usize, u8)>, Problem> {
        let found =
            self.find(from, |bytes| bytes.iter().position(|byte| !byte.is_ascii_whitespace()))?;
        Ok(found.map(|at| (at, self.pending()[at])))
    }

    /// The end of the JSON object or array at `from`, on however many lines it is.
    pub fn value_end(&mut self, from: usize) -> Result<serde_json::Result<usize>, Problem> {
        loop {
            let mut text = &self.pending()[from..];
            // A number that the window cuts would be called invalid, and not unfinished.
            while let [rest @ .., b'-' | b'+' | b'.' | b'e' | b'E'] = text {
                text = rest;
            }
            let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Err(error)) if !self.ended && error.is_eof() => {}
                Some(Err(error)) => return Ok(Err(error)),
                _ => return Ok(Ok(from + values.byte_offset())),
            }
            // Doubling keeps the repeated scans linear.
            let wanted = (2 * self.pending().len()).min(MAX_BYTES);
            while self.fill()? && self.pending().len() < wanted {}
        }
    }

    fn find(
        &mut self,
        mut from: usize,
        search: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<Option<usize>, Problem> {
        loop {
            if let Some(at) = search(&self.pending()[from..]) {
                return Ok(Some(from + at));
            }
            from = self.pending().len();
            if !self.fill()? {
                return Ok(None);
            }
        }
    }

    /// Returns false at the end of the log.
    fn fill(&mut self) -> Result<bool, Problem> {
        let length = self.pending().len();
        if length == MAX_BYTES {
            let cause = format!("this line or message is over the limit of {} MiB", length >> 20);
            return Err(Problem::new(self.place.line, cause));
        } else if length == self.buffer.len() {
            // Few, large steps: zeroed pages cost nothing until they are written.
            let mut larger = vec![0; (length * 16).min(MAX_BYTES)];
            larger[..length].copy_from_slice(&self.buffer);
            self.buffer = larger;
        } else if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
        }
        self.start = 0;
        self.end = length;
        let room = length..(length + CHUNK).min(self.buffer.len());
        while !self.ended && self.end == length {
            match self.reader.read(&mut self.buffer[room.clone()]) {
                Ok(read) => (self.end, self.ended) = (length + read, read == 0),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Problem::new(self.place.line, error)),
            }
        }
        Ok(!self.ended)
    }
}
