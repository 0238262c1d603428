//! Streamable HTTP.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::Context;
use axum::{
    Router, body::to_bytes, extract::Request, http::StatusCode, middleware::map_request,
    serve::ListenerExt,
};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
};
use samploop::runtime::{Server, mend_reply, watch_sessions};
use tokio::net::TcpListener;

/// Room for the largest `requestState` and the largest reply, as on stdio.
const MAX_BODY_BYTES: usize = 16 << 20;

/// How long a client that lost its stream can still get the result of a finished call. rmcp has it
/// come back after 3 seconds, and scans every call that it keeps at each message of the session.
const RESUME_WITHIN: Duration = Duration::from_secs(10);

/// Serves at `address`, which is `HOST:PORT` or a port on loopback.
pub async fn serve(server: Server, address: &str) -> anyhow::Result<()> {
    let listener = match address.parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await,
        Err(_) => TcpListener::bind(address).await,
    };
    let listener = listener.with_context(|| format!("cannot listen on {address:?}"))?;
    let bound = listener.local_addr()?;

    let mut config = StreamableHttpServerConfig::default()
        .with_allowed_origins(
            ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("http://{host}:*")),
        )
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .with_json_response(true);
    config.allowed_hosts.extend([bound.to_string(), address.to_owned()]);
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.completed_cache_ttl = RESUME_WITHIN;
    let sessions = watch_sessions(sessions);
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions.into(), config);

    eprintln!("listening on http://{bound}/mcp");
    // A round is several small writes, and each would wait 40 ms for the last one's ACK.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = Router::new().fallback_service(service).layer(map_request(mend));
    Ok(axum::serve(listener, router).await?)
}

async fn mend(request: Request) -> Result<Request, StatusCode> {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    Ok(Request::from_parts(head, mend_reply(&body).map_or(body.into(), Into::into)))
}
