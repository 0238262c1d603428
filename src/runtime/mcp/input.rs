//! The end of a connection's input. rmcp tells no handler of it, and lets them work on for seconds.

use rmcp::{
    RoleServer,
    service::{RequestContext, RxJsonRpcMessage, TxJsonRpcMessage},
    transport::{IntoTransport, Transport},
};
use tokio_util::sync::CancellationToken;

/// Makes the runs on `transport` end as `disconnected` as soon as its input ends. A response that
/// needs no waiting is still sent. [`transport`](super::transport()) does this already.
pub fn watch_input<T, E, A>(transport: T) -> impl Transport<RoleServer, Error = E> + 'static
where
    T: IntoTransport<RoleServer, E, A>,
    E: std::error::Error + Send + Sync + 'static,
    A: 'static,
{
    Watched::new(transport.into_transport())
}

/// The end of one connection's input.
#[derive(Clone, Default, PartialEq)]
pub(super) struct End(Option<CancellationToken>);

impl End {
    /// Of the input that brought this request. If that is not watched, it never comes.
    pub fn of(context: &RequestContext<RoleServer>) -> Self {
        context.extensions.get().cloned().unwrap_or_default()
    }

    pub fn is_reached(&self) -> bool {
        self.0.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub async fn reached(&self) {
        match &self.0 {
            Some(token) => token.cancelled().await,
            None => std::future::pending().await,
        }
    }
}

pub(super) struct Watched<T> {
    inner: T,
    end: CancellationToken,
}

impl<T> Watched<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, end: CancellationToken::new() }
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let mut message = self.inner.receive().await;
        match &mut message {
            Some(message) => message.insert_extension(End(Some(self.end.clone()))),
            None => self.end.cancel(),
        }
        message
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        self.inner.close().await
    }
}
