//! Keeps a session's messages out of memory until it is known which are needed.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::logs::{Message, Place};

/// Beyond this, they go to a file that has no name and is gone when it is closed.
const MAX_IN_MEMORY: usize = 4 << 20;
/// A line, a column and a length.
const HEADER: usize = 3 * size_of::<u64>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    User,
    Assistant,
    /// A message that holds the result of a call.
    Result,
}

#[derive(Clone, Copy)]
pub(super) struct Stored {
    position: u64,
    pub role: Role,
    /// The same for all the assistant's messages that make up one reply.
    pub reply: u32,
}

pub(super) struct Store {
    file: BufWriter<SpooledTempFile>,
    length: u64,
}

pub(super) struct Reader {
    file: BufReader<SpooledTempFile>,
    position: u64,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            file: BufWriter::with_capacity(64 << 10, SpooledTempFile::new(MAX_IN_MEMORY)),
            length: 0,
        }
    }
}

impl Store {
    pub fn put(&mut self, message: &Message<'_>, role: Role, reply: u32) -> io::Result<Stored> {
        let Message { text, start, .. } = message;
        let header = [start.line, start.column as u64, text.len() as u64].map(u64::to_le_bytes);
        self.file.write_all(header.as_flattened())?;
        self.file.write_all(text.as_bytes())?;
        let stored = Stored { position: self.length, role, reply };
        self.length += (HEADER + text.len()) as u64;
        Ok(stored)
    }

    pub fn into_reader(self) -> io::Result<Reader> {
        let mut file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        Ok(Reader { file: BufReader::with_capacity(64 << 10, file), position: 0 })
    }
}

impl Reader {
    /// A message's place in the session file, and its text.
    pub fn get(&mut self, stored: Stored) -> io::Result<(Place, String)> {
        self.file.seek_relative(stored.position.wrapping_sub(self.position).cast_signed())?;
        let mut header = [[0; size_of::<u64>()]; 3];
        self.file.read_exact(header.as_flattened_mut())?;
        let [line, column, length] = header.map(u64::from_le_bytes);
        let mut text = String::with_capacity(length as usize);
        self.file.by_ref().take(length).read_to_string(&mut text)?;
        self.position = stored.position + HEADER as u64 + length;
        Ok((Place { line, column: column as usize }, text))
    }
}
