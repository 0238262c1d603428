//! Where a client reaches samploop: a URL on loopback, or a program that relays stdio.

use std::{
    convert::Infallible, fs::Permissions, net::Ipv4Addr, os::unix::fs::PermissionsExt, path::Path,
};

use anyhow::Context;
use axum::{
    Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
    serve::ListenerExt,
};
use futures_util::{StreamExt, stream};
use samploop::protocol::{Document, Envelope};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, UnixListener, UnixStream},
    sync::mpsc::{self, Sender, UnboundedSender},
};

use crate::{report::command, subjects::outside::link::MAX_MESSAGE_BYTES};

/// A message from the client, and the way back.
pub(super) type Incoming = (String, UnboundedSender<String>);

/// Returns the URL.
pub(super) async fn http(inbox: Sender<Incoming>) -> anyhow::Result<String> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    let router =
        Router::new().route("/mcp", post(receive)).layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES));
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router.with_state(inbox)).into_future());
    Ok(url)
}

async fn receive(State(inbox): State<Sender<Incoming>>, body: String) -> Response {
    let (back, mut answers) = mpsc::unbounded_channel::<String>();
    inbox.send((body, back)).await.ok();
    let Some(first) = answers.recv().await else { return StatusCode::ACCEPTED.into_response() };
    let (is_request, is_error) = Document::parse(&first).map_or((false, false), |first| {
        let Envelope { method, error, .. } = Envelope::read(first.root());
        (method.exists(), error.exists())
    });
    if !is_request {
        let status = if is_error { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        return (status, [(CONTENT_TYPE, "application/json")], first).into_response();
    }
    let messages =
        stream::iter([first]).chain(stream::poll_fn(move |context| answers.poll_recv(context)));
    let events =
        messages.map(|message| Ok::<_, Infallible>(format!("event: message\ndata: {message}\n\n")));
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
}

/// Returns a program without arguments, so that it suits a client that takes a command line as
/// well as one that takes words. It lasts as long as its folder.
pub(super) fn stdio(inbox: Sender<Incoming>) -> anyhow::Result<(String, TempDir)> {
    let folder = tempfile::Builder::new()
        .prefix("samploop")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    let (socket, program) = (folder.path().join("socket"), folder.path().join("relay"));
    let listener =
        UnixListener::bind(&socket).with_context(|| format!("cannot listen at {socket:?}"))?;
    let own = std::env::current_exe()?;
    let relay = command([&*own.to_string_lossy(), "drive", "relay", &socket.to_string_lossy()]);
    std::fs::write(&program, format!("#!/bin/sh\nexec {relay}\n"))?;
    std::fs::set_permissions(&program, Permissions::from_mode(0o700))?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve_connection(stream, inbox.clone()));
        }
    });
    Ok((program.to_string_lossy().into(), folder))
}

async fn serve_connection(stream: UnixStream, inbox: Sender<Incoming>) -> Option<()> {
    let (input, mut output) = stream.into_split();
    let (back, mut answers) = mpsc::unbounded_channel::<String>();
    tokio::spawn(async move {
        while let Some(answer) = answers.recv().await
            && output.write_all((answer + "\n").as_bytes()).await.is_ok()
        {}
    });
    let mut input = BufReader::new(input);
    loop {
        let mut line = Vec::new();
        (&mut input).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await.ok()?;
        line.pop_if(|last| *last == b'\n')?;
        inbox.send((String::from_utf8_lossy(&line).into_owned(), back.clone())).await.ok()?;
    }
}

/// Joins the standard streams to `socket`, until either side ends.
pub(crate) fn relay(socket: &Path) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let copied = runtime.block_on(async {
        let (mut input, mut output) = UnixStream::connect(socket).await?.into_split();
        let (mut stdin, mut stdout) = (tokio::io::stdin(), tokio::io::stdout());
        tokio::select! {
            copied = tokio::io::copy(&mut stdin, &mut output) => copied,
            copied = tokio::io::copy(&mut input, &mut stdout) => copied,
        }
    });
    // A read of stdin cannot be cancelled.
    runtime.shutdown_background();
    copied.map(drop).context("cannot reach `samploop drive client`")
}
