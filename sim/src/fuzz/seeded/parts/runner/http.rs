//! `watch_sessions`, called as rmcp's HTTP service calls it, with no socket.

use std::{future::pending, pin::pin, sync::Arc};

use futures_util::{Stream, StreamExt};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::streamable_http_server::session::{
        EventId, EventStore, EventStoreError, EventStream, RestoreOutcome, ServerSseMessage,
        SessionManager, local::LocalSessionManager,
    },
};
use samploop::{
    Task,
    protocol::Revision,
    runtime::{AsyncTool, BoxFuture, Server, watch_sessions},
};
use serde_json::{Value, json};

use super::{
    fixture::{Input, block_on, endings, recording, sleep, using},
    wire::{call, opening, serve, with_tools},
};
use crate::{
    engine::{Violation, choice::Choices},
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
};

/// It is only ever handed on.
struct Store;

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let is_restored = choices.chance("restored", 50);
    let stored = watch_sessions(LocalSessionManager::default().with_event_store(Arc::new(Store)));
    ensure!(stored.event_store().is_some(), "http": "store", "the manager's event store is lost");
    block_on(play(watch_sessions(LocalSessionManager::default()), is_restored))
}

async fn play(manager: impl SessionManager<Transport: 'static>, is_restored: bool) -> Verdict {
    let (builder, records) = recording();
    let hang = AsyncTool::new("hang", "", |_: Input, _| pending::<String>());
    let runner = builder.tool(hang).build().map_err(unusable)?;
    let route = runner.route("ask", "", |_: Input| Task::new("Go."));
    let (id, transport) = match is_restored {
        false => manager.create_session().await.map_err(unusable)?,
        true => match manager.restore_session("old".into()).await.map_err(unusable)? {
            RestoreOutcome::Restored(transport) => ("old".into(), transport),
            _ => return Err(unusable("a session is not restored")),
        },
    };
    serve(Server::new("sim", "1").with_route(route), transport);
    let again = manager.restore_session(id.clone()).await;
    let is_present = matches!(again, Ok(RestoreOutcome::AlreadyPresent))
        && manager.has_session(&id).await.is_ok_and(|has| has);
    ensure!(is_present, "http": "session", "one that is open is not known");

    let params = opening(Revision::V2025_11_25, &with_tools());
    let initialize = message(json!({ "id": 0, "method": "initialize", "params": params }))?;
    manager.initialize_session(&id, initialize).await.map_err(unusable)?;
    let initialized = || message(json!({ "method": "notifications/initialized" }));
    manager.accept_message(&id, initialized()?).await.map_err(unusable)?;
    let common = manager.create_standalone_stream(&id).await.map_err(unusable)?;
    let call = message(json!({ "id": 1, "method": "tools/call", "params": call() }))?;
    let own = manager.create_stream(&id, call).await.map_err(unusable)?;
    let mut streams = pin!(futures_util::stream::select(own, common));
    let request = next(&mut streams).await;
    let reply = message(json!({ "id": request["id"], "result": using(0, &["hang"]) }))?;
    manager.accept_message(&id, reply).await.map_err(unusable)?;
    sleep(1).await;

    manager.close_session(&id).await.map_err(unusable)?;
    sleep(1).await;
    let endings = endings(&records);
    ensure!(endings == ["disconnected"], "http": "close", "a session's runs end as {endings:?}");
    let refused = manager.accept_message(&id, initialized()?).await;
    let is_gone = refused.is_err_and(|error| manager.is_session_gone(&error))
        && manager.has_session(&id).await.is_ok_and(|has| !has);
    ensure!(is_gone, "http": "session", "one that is closed is not gone");
    Ok(())
}

fn message(mut message: Value) -> Result<ClientJsonRpcMessage, Violation> {
    message["jsonrpc"] = "2.0".into();
    serde_json::from_value(message).map_err(unusable)
}

async fn next(events: &mut (impl Stream<Item = ServerSseMessage> + Unpin)) -> Value {
    while let Some(event) = events.next().await {
        if let Some(message) = event.message {
            return json!(message);
        }
    }
    Value::Null
}

impl EventStore for Store {
    fn store_event<'a: 'f, 'b: 'f, 'c: 'f, 'f>(
        &'a self,
        _: &'b str,
        _: &'c ServerSseMessage,
    ) -> BoxFuture<'f, Result<EventId, EventStoreError>> {
        Box::pin(pending())
    }

    fn replay_events_after<'a: 'f, 'b: 'f, 'f>(
        &'a self,
        _: &'b str,
    ) -> BoxFuture<'f, Result<EventStream, EventStoreError>> {
        Box::pin(pending())
    }
}
