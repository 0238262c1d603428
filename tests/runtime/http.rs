//! rmcp's Streamable HTTP sessions, without the sockets.

use std::pin::pin;

use futures_util::StreamExt;
use rmcp::{
    ServiceExt,
    model::ClientJsonRpcMessage,
    transport::streamable_http_server::session::{SessionManager, local::LocalSessionManager},
};
use samploop::{Ending, runtime::watch_sessions};
use serde_json::{Value, json};
use tokio::time::{Duration, sleep};

use crate::{fixture::*, wire::with_tools};

fn message(mut fields: Value) -> ClientJsonRpcMessage {
    fields["jsonrpc"] = "2.0".into();
    serde_json::from_value(fields).unwrap()
}

/// What the tools do if the session closes while a commit awaits its approval.
async fn close_before_approval(sessions: impl SessionManager) -> Probe {
    let probe = Probe::default();
    let (id, transport) = sessions.create_session().await.unwrap();
    let server = server(&probe.slow_to_approve());
    tokio::spawn(async { server.serve(transport).await.unwrap().waiting().await });
    let client = json!({ "name": "http", "version": "1" });
    let params = json!({ "protocolVersion": "2025-11-25", "capabilities": with_tools(), "clientInfo": client });
    let initialize = message(json!({ "id": 1, "method": "initialize", "params": params }));
    sessions.initialize_session(&id, initialize).await.unwrap();
    let accept = async |fields| sessions.accept_message(&id, message(fields)).await.unwrap();
    accept(json!({ "method": "notifications/initialized" })).await;

    let call = message(json!({ "id": 2, "method": "tools/call", "params": call() }));
    let stream = sessions.create_stream(&id, call).await.unwrap();
    let mut messages = pin!(stream.filter_map(async |event| event.message));
    let request = json!(*messages.next().await.unwrap());
    accept(json!({ "id": request["id"], "result": uses(&["commit"]) })).await;
    settle().await;
    sessions.close_session(&id).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    probe
}

#[tokio::test(start_paused = true)]
async fn no_commit_starts_after_a_watched_session_has_closed() {
    let unwatched = close_before_approval(LocalSessionManager::default()).await;
    assert_eq!(unwatched.effects.all(), ["commit"], "rmcp no longer needs `watch_sessions`");
    let watched = close_before_approval(watch_sessions(LocalSessionManager::default())).await;
    assert!(watched.effects.all().is_empty());
    assert_eq!(watched.endings(), [Ending::Disconnected]);
}
