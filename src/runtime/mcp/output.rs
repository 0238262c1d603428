//! A connection's output, written one whole line at a time.

use std::{
    io::{self, Cursor},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::Mutex,
    task::JoinHandle,
};

/// How long a client that has stopped reading can hold up a shutdown.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Output(Arc<Mutex<Option<Open>>>);

struct Open {
    writer: Pin<Box<dyn AsyncWrite + Send>>,
    /// Kept here, so that the line of a write that is dropped is finished before the next.
    line: Cursor<Vec<u8>>,
}

impl Output {
    pub fn new(writer: impl AsyncWrite + Send + 'static) -> Self {
        let open = Open { writer: Box::pin(writer), line: Cursor::default() };
        Self(Arc::new(Mutex::new(Some(open))))
    }

    pub async fn write(self, line: Vec<u8>) -> io::Result<()> {
        let mut open = self.0.lock().await;
        let open = open.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        open.writer.write_all_buf(&mut open.line).await?;
        open.line = Cursor::new(line);
        open.finish_line().await
    }

    pub async fn close(&self) {
        let close = async { self.0.lock().await.take()?.finish_line().await.ok() };
        let _ = tokio::time::timeout(CLOSE_WAIT, close).await;
    }

    /// A writer for one who gives it whole lines.
    pub fn writer(&self) -> impl AsyncWrite + Send + Unpin + use<> {
        Writer { output: self.clone(), writing: None }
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
        self.writing = Some(tokio::spawn(self.output.clone().write(lines.into())));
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
