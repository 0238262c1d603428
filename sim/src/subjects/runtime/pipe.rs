//! A connection in memory, whose far end the simulator writes and reads.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::observations::{Observations, lock};
use crate::judge::{Invariant, runtime::Event};

/// The simulator's end. Dropping it ends the input.
pub(super) struct Pipe(End);

/// The subject's end. Each line that is written to it and flushed is recorded.
#[derive(Clone)]
pub(super) struct End(Arc<Mutex<State>>);

struct State {
    observations: Observations,
    input: VecDeque<u8>,
    has_ended: bool,
    reader: Option<Waker>,
    unflushed: Vec<u8>,
    /// The most that one write takes.
    piece: usize,
    /// Whether the last write took only a piece, so that the next has to wait its turn.
    is_full: bool,
    is_read: bool,
    writer: Option<Waker>,
}

impl Pipe {
    pub fn new(observations: &Observations, piece: usize) -> (Self, End) {
        let end = End(Arc::new(Mutex::new(State {
            observations: observations.clone(),
            input: VecDeque::new(),
            has_ended: false,
            reader: None,
            unflushed: Vec::new(),
            piece,
            is_full: false,
            is_read: true,
            writer: None,
        })));
        (Self(end.clone()), end)
    }

    pub fn write(&self, bytes: &[u8]) {
        let mut state = lock(&self.0.0);
        state.input.extend(bytes);
        wake(&mut state.reader);
    }

    pub fn send(&self, line: &str) {
        self.write(line.as_bytes());
        self.write(b"\n");
    }

    /// How many bytes the subject has yet to read.
    pub fn unread(&self) -> usize {
        lock(&self.0.0).input.len()
    }

    pub fn set_reading(&self, is_read: bool) {
        let mut state = lock(&self.0.0);
        state.is_read = is_read;
        wake(&mut state.writer);
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.has_ended = true;
        wake(&mut state.reader);
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = lock(&self.0);
        if state.input.is_empty() && !state.has_ended {
            state.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let (front, _) = state.input.as_slices();
        let count = front.len().min(buffer.remaining());
        buffer.put_slice(&front[..count]);
        state.input.drain(..count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = lock(&self.0);
        if !state.is_read {
            state.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        if std::mem::take(&mut state.is_full) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        // A long line takes a few dozen pieces at most.
        let count = bytes.len().min(state.piece.max(bytes.len() / 4));
        state.is_full = count < bytes.len();
        state.unflushed.extend(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = lock(&self.0);
        while let Some(end) = memchr::memchr(b'\n', &state.unflushed) {
            let rest = state.unflushed.split_off(end + 1);
            let mut line = std::mem::replace(&mut state.unflushed, rest);
            line.pop();
            state.observations.push(match String::from_utf8(line) {
                Ok(line) => Event::Line(line),
                Err(error) => Event::Broken(Invariant::BadFraming.broken(error)),
            });
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
