//! A connection's output, written one whole line at a time.

use std::{
    io::{self, Cursor},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::{Mutex, Notify},
    task::JoinHandle,
};

/// How long a client that has stopped reading can hold up a shutdown.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// How many bytes may wait to be written before no more input is read.
const MAX_BACKLOG: usize = 32 << 20;

/// What a waiting line costs beside its text: its task in rmcp, and a part of its run.
const LINE_OVERHEAD: usize = 4 << 10;

#[derive(Clone)]
pub(super) struct Output(Arc<Shared>);

struct Shared {
    open: Mutex<Option<Open>>,
    backlog: AtomicUsize,
    shrunk: Notify,
}

/// A line's part of the backlog, until it is dropped.
struct Waiting {
    output: Output,
    bytes: usize,
}

struct Open {
    writer: Pin<Box<dyn AsyncWrite + Send>>,
    /// Kept here, so that the line of a write that is dropped is finished before the next.
    line: Cursor<Vec<u8>>,
}

impl Output {
    pub fn new(writer: impl AsyncWrite + Send + 'static) -> Self {
        let open = Open { writer: Box::pin(writer), line: Cursor::default() };
        let open = Mutex::new(Some(open));
        Self(Arc::new(Shared { open, backlog: AtomicUsize::new(0), shrunk: Notify::new() }))
    }

    /// The line is in the backlog from this call on, and not only once the future is polled.
    pub fn write(&self, line: Vec<u8>) -> impl Future<Output = io::Result<()>> + use<> {
        let waiting = Waiting { output: self.clone(), bytes: line.len() + LINE_OVERHEAD };
        self.0.backlog.fetch_add(waiting.bytes, Ordering::SeqCst);
        async move { waiting.write(line).await }
    }

    /// Completes once the backlog is within its limit. Only one task may wait here.
    pub async fn has_room(&self) {
        // An input that is always ready would be read to its end before any handler could answer.
        tokio::task::coop::consume_budget().await;
        while self.0.backlog.load(Ordering::SeqCst) > MAX_BACKLOG {
            self.0.shrunk.notified().await;
        }
    }

    pub async fn close(&self) {
        let close = async { self.0.open.lock().await.take()?.finish_line().await.ok() };
        let _ = tokio::time::timeout(CLOSE_WAIT, close).await;
    }

    /// A writer for one who gives it whole lines.
    pub fn writer(&self) -> impl AsyncWrite + Send + Unpin + use<> {
        Writer { output: self.clone(), writing: None }
    }
}

impl Waiting {
    async fn write(self, line: Vec<u8>) -> io::Result<()> {
        let mut open = self.output.0.open.lock().await;
        let open = open.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        open.writer.write_all_buf(&mut open.line).await?;
        open.line = Cursor::new(line);
        open.finish_line().await
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let shared = &self.output.0;
        let before = shared.backlog.fetch_sub(self.bytes, Ordering::SeqCst);
        if before > MAX_BACKLOG {
            shared.shrunk.notify_one();
        }
    }
}

impl Open {
    async fn finish_line(&mut self) -> io::Result<()> {
        self.writer.write_all_buf(&mut self.line).await?;
        self.line = Cursor::default();
        self.writer.flush().await
    }
}

struct Writer {
    output: Output,
    /// A task of its own, so that it never holds the lock while nobody polls it.
    writing: Option<JoinHandle<io::Result<()>>>,
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        lines: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        self.writing = Some(tokio::spawn(self.output.write(lines.into())));
        Poll::Ready(Ok(lines.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(writing) = &mut self.writing else { return Poll::Ready(Ok(())) };
        let written = ready!(writing.poll_unpin(context));
        self.writing = None;
        Poll::Ready(written?)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
