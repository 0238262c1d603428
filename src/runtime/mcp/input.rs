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

/// Completes when the input that brought this request ends, if it is watched.
pub(super) async fn ended(context: &RequestContext<RoleServer>) {
    match context.extensions.get::<End>() {
        Some(End(token)) => token.cancelled().await,
        None => std::future::pending().await,
    }
}

#[derive(Clone, Default)]
struct End(CancellationToken);

pub(super) struct Watched<T> {
    inner: T,
    end: End,
}

impl<T> Watched<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, end: End::default() }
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
            Some(message) => message.insert_extension(self.end.clone()),
            None => self.end.0.cancel(),
        }
        message
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        self.inner.close().await
    }
}
