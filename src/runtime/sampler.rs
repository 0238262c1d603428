//! Where replies come from.

use serde::de::DeserializeOwned;

use super::BoxFuture;
use crate::{machine::Failure, protocol::parse_as, provider::Reply};

/// A model that answers sampling requests, such as a connection to a provider.
///
/// An async closure from [`Sample`] to `Result<Reply, Failure>` is one.
pub trait Sampler: Send + Sync {
    /// Answers one request. The future is dropped if the answer is no longer wanted.
    fn sample(&self, request: Sample) -> BoxFuture<'_, Result<Reply, Failure>>;
}

/// One request to a [`Sampler`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// The params of `sampling/createMessage`, as JSON.
    pub params: String,
    /// The model that a client's gate chose, if it has a list.
    pub model: Option<String>,
}

impl Sample {
    /// A request that leaves the choice of model open.
    pub fn new(params: impl Into<String>) -> Self {
        Self { params: params.into(), model: None }
    }

    /// The [`params`](Self::params) as a `T`, such as rmcp's `CreateMessageRequestParams`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        parse_as(&self.params)
    }
}

impl<F, Answer> Sampler for F
where
    F: Fn(Sample) -> Answer + Send + Sync,
    Answer: Future<Output = Result<Reply, Failure>> + Send + 'static,
{
    fn sample(&self, request: Sample) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(self(request))
    }
}
