//! The end of a Streamable HTTP session, of which rmcp tells no handler.

use std::sync::Arc;

use futures_util::Stream;
use rmcp::{
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::streamable_http_server::session::{
        EventStore, RestoreOutcome, ServerSseMessage, SessionId, SessionManager,
    },
};

use super::input::Watched;

/// Makes the runs of each of `manager`'s sessions end as `disconnected` as soon as it closes, as
/// [`watch_input`](super::watch_input) does for one transport.
pub fn watch_sessions<M: SessionManager>(manager: M) -> impl SessionManager<Error = M::Error> {
    Sessions(manager)
}

struct Sessions<M>(M);

impl<M: SessionManager> SessionManager for Sessions<M> {
    type Error = M::Error;
    type Transport = Watched<M::Transport>;

    async fn create_session(&self) -> Result<(SessionId, Self::Transport), M::Error> {
        let (id, transport) = self.0.create_session().await?;
        Ok((id, Watched::new(transport)))
    }

    async fn restore_session(
        &self,
        id: SessionId,
    ) -> Result<RestoreOutcome<Self::Transport>, M::Error> {
        Ok(match self.0.restore_session(id).await? {
            RestoreOutcome::Restored(transport) => {
                RestoreOutcome::Restored(Watched::new(transport))
            }
            RestoreOutcome::AlreadyPresent => RestoreOutcome::AlreadyPresent,
            _ => RestoreOutcome::NotSupported,
        })
    }

    async fn initialize_session(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> Result<ServerJsonRpcMessage, M::Error> {
        self.0.initialize_session(id, message).await
    }

    async fn has_session(&self, id: &SessionId) -> Result<bool, M::Error> {
        self.0.has_session(id).await
    }

    fn is_session_gone(&self, error: &M::Error) -> bool {
        self.0.is_session_gone(error)
    }

    async fn close_session(&self, id: &SessionId) -> Result<(), M::Error> {
        self.0.close_session(id).await
    }

    async fn create_stream(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static, M::Error> {
        self.0.create_stream(id, message).await
    }

    async fn accept_message(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> Result<(), M::Error> {
        self.0.accept_message(id, message).await
    }

    async fn create_standalone_stream(
        &self,
        id: &SessionId,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static, M::Error> {
        self.0.create_standalone_stream(id).await
    }

    async fn resume(
        &self,
        id: &SessionId,
        last_event_id: String,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static, M::Error> {
        self.0.resume(id, last_event_id).await
    }

    fn event_store(&self) -> Option<Arc<dyn EventStore>> {
        self.0.event_store()
    }
}
