//! Replies that rmcp cannot parse. It drops them, and their runs would wait for a timeout.

use std::{
    io::{self, Cursor},
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use rmcp::{
    model::{ClientJsonRpcMessage, RequestId},
    transport::async_rw::DEFAULT_MAX_LINE_LENGTH,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, ReadBuf};

use crate::protocol::{Document, Envelope};

/// Passes each line of `input` through [`mend_reply`]. A `tools/call` that rmcp would drop, such
/// as a 2026-07-28 retry that holds such a reply, gets an error under its id.
pub fn mend_replies(
    input: impl AsyncRead + Send + Unpin + 'static,
) -> impl AsyncRead + Send + Unpin {
    Reader::new(input, |_| false)
}

/// What to give rmcp in place of `message`, if that is a response which rmcp would drop: one with
/// half a surrogate pair, say, or an error without a code. The run that waits for it then ends as
/// `malformed-message`. A message whose id cannot be read is left alone.
pub fn mend_reply(message: &[u8]) -> Option<String> {
    is_unreadable(message).then(|| malformed_reply(message)).flatten()
}

fn is_unreadable(message: &[u8]) -> bool {
    !is_plainly_fine(message) && serde_json::from_slice::<ClientJsonRpcMessage>(message).is_err()
}

fn malformed_reply(message: &[u8]) -> Option<String> {
    /// Skipping a value checks less than reading it.
    #[derive(Deserialize)]
    struct Head {
        id: RequestId,
        method: Option<IgnoredAny>,
        params: Option<IgnoredAny>,
    }

    let Head { id, method: None, params: None } = serde_json::from_slice(message).ok()? else {
        return None;
    };
    Some(json!({ "jsonrpc": "2.0", "id": id, "result": "unreadable" }).to_string())
}

/// A call that rmcp can read and must refuse. Its `_meta` is kept, since that names the revision.
fn invalid_call(message: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Head {
        id: RequestId,
        method: String,
        params: Params,
    }

    #[derive(Deserialize)]
    struct Params {
        #[serde(default, rename = "_meta")]
        meta: Map<String, Value>,
    }

    let Head { id, method, params } = serde_json::from_slice(message).ok()?;
    let params = json!({ "_meta": params.meta, "name": "", "arguments": "unreadable JSON" });
    (method == "tools/call").then(|| {
        json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string()
    })
}

/// Spares nearly every message a second pass through rmcp's parser, which is far slower.
fn is_plainly_fine(message: &[u8]) -> bool {
    let document = str::from_utf8(message).ok().and_then(|text| Document::parse(text).ok());
    document.is_some_and(|document| {
        let Envelope { jsonrpc, method, result, .. } = Envelope::read(document.root());
        method.exists()
            || (jsonrpc.is("2.0") && result.exists() && document.root().members().count() == 3)
    })
}

/// Gives out one mended line at a time.
pub(super) struct Reader<F> {
    /// With each, whether it is whole. A longer line goes on in pieces, and rmcp refuses it.
    lines: BoxStream<'static, io::Result<(Vec<u8>, bool)>>,
    line: Cursor<Vec<u8>>,
    take: F,
}

impl<F: FnMut(&[u8]) -> bool> Reader<F> {
    /// If `take` says that it has dealt with a line, the read is pending and nothing will wake it.
    pub fn new(input: impl AsyncRead + Send + Unpin + 'static, take: F) -> Self {
        let start = (BufReader::with_capacity(64 << 10, input), true);
        let lines = stream::try_unfold(start, async |(mut input, at_start)| {
            let mut line = Vec::new();
            (&mut input).take(DEFAULT_MAX_LINE_LENGTH as u64).read_until(b'\n', &mut line).await?;
            let at_end = line.ends_with(b"\n");
            Ok((!line.is_empty()).then_some(((line, at_start && at_end), (input, at_end))))
        });
        Self { lines: lines.fuse().boxed(), line: Cursor::default(), take }
    }
}

impl<F: FnMut(&[u8]) -> bool + Unpin> AsyncRead for Reader<F> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.line.position() == self.line.get_ref().len() as u64 {
            let next = ready!(self.lines.poll_next_unpin(context)).transpose()?;
            let (mut line, is_whole) = next.unwrap_or_default();
            if is_whole && (self.take)(&line) {
                return Poll::Pending;
            }
            if is_whole
                && is_unreadable(&line)
                && let Some(mended) = malformed_reply(&line).or_else(|| invalid_call(&line))
            {
                line = (mended + "\n").into_bytes();
            }
            self.line = Cursor::new(line);
        }
        Pin::new(&mut self.line).poll_read(context, buffer)
    }
}
