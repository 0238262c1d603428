//! The tools at `SAMPLOOP_TOOLS_URL`: stock ones over MCP, and the body of any other over `POST`.

use std::sync::Arc;

use axum::{Router, body::Bytes, extract::Path, http::StatusCode, routing::post};
use rmcp::{
    handler::server::{router::tool::ToolRoute, tool::ToolCallContext},
    model::{CallToolResult, ContentBlock, Tool, ToolAnnotations},
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use samploop::{ToolResult, runtime::Server};
use serde_json::{Value, json};
use tokio::sync::oneshot;

pub(crate) const VARIABLE: &str = "SAMPLOOP_TOOLS_URL";
pub(crate) const PATH: &str = "/tools";
/// The same MCP server, for agents that add this ending to any URL that lacks it.
pub(crate) const MCP_PATH: &str = "/mcp";

/// A name and a type.
type Argument = (&'static str, &'static str);

/// Each with its description and its one argument. The prefix keeps a
/// subject's own tool from passing for one of these, which need no consent.
const STOCK: [(&str, &str, Option<Argument>); 3] = [
    ("samploop_search", "Search the catalog.", Some(("query", "string"))),
    ("samploop_order", "Order the item with this number.", Some(("number", "integer"))),
    ("samploop_status", "Tell whether the shop is open.", None),
];

/// Many agents ask for permission only for a tool that changes something, and run only the others
/// side by side.
const WRITES: &str = "samploop_order";

/// A tool has started. It finishes when the responder is given its result.
pub(crate) struct Call {
    pub name: String,
    /// `null` if they are not JSON.
    pub arguments: Value,
    pub responder: oneshot::Sender<ToolResult>,
}

type Hook = Arc<dyn Fn(Call) + Send + Sync>;

/// Whether this is a stock tool. Agents put the name of its server in front.
pub(crate) fn is_stock(name: &str) -> bool {
    STOCK.iter().any(|(stock, ..)| name.ends_with(stock))
}

/// The input schema of the stock tool that an agent offers under this name.
pub(crate) fn schema_of(name: &str) -> Option<Value> {
    STOCK.iter().find(|(stock, ..)| name.ends_with(stock)).map(|(.., argument)| schema(*argument))
}

fn schema(argument: Option<Argument>) -> Value {
    let properties: Value =
        argument.iter().map(|(key, kind)| (*key, json!({ "type": kind }))).collect();
    let required = Vec::from_iter(argument.map(|(key, _)| key));
    json!({ "type": "object", "properties": properties, "required": required })
}

/// Serves [`PATH`] and what is under it, and hands every call to `hook`.
pub(crate) fn router(hook: impl Fn(Call) + Send + Sync + 'static) -> Router {
    let hook: Hook = Arc::new(hook);
    let routes = STOCK.iter().map(|stock| stock_route(*stock, hook.clone()));
    let server =
        routes.fold(Server::new("samploop", env!("CARGO_PKG_VERSION")), Server::with_route);
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let sessions = Arc::new(NeverSessionManager::default());
    let mcp = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);

    let body_of_tool = async move |Path(name): Path<String>, body: Bytes| {
        let arguments = serde_json::from_slice(&body).unwrap_or_default();
        match run(&hook, name, arguments).await {
            ToolResult::Text(text) => (StatusCode::OK, text),
            ToolResult::Json(value) => (StatusCode::OK, value.to_string()),
            ToolResult::Error(text) => (StatusCode::UNPROCESSABLE_ENTITY, text),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, String::new()),
        }
    };
    Router::new()
        .route_service(PATH, mcp.clone())
        .route_service(MCP_PATH, mcp)
        .route("/tools/{name}", post(body_of_tool))
}

fn stock_route(
    (name, description, argument): (&'static str, &'static str, Option<Argument>),
    hook: Hook,
) -> ToolRoute<Server> {
    let schema = schema(argument).as_object().cloned().unwrap_or_default();
    let tool = Tool::new(name, description, schema)
        .annotate(ToolAnnotations::new().read_only(name != WRITES));
    ToolRoute::new_dyn(tool, move |call: ToolCallContext<'_, Server>| {
        let (hook, arguments) = (hook.clone(), call.arguments.unwrap_or_default());
        Box::pin(async move {
            let result = match run(&hook, name.into(), arguments.into()).await {
                // As servers do for a tool that returns nothing, and for one that returns a list.
                ToolResult::Text(text) if text.is_empty() => CallToolResult::success(Vec::new()),
                ToolResult::Json(Value::Array(items)) => CallToolResult::success(
                    items.iter().map(|it| ContentBlock::text(it.to_string())).collect(),
                ),
                ToolResult::Json(object) => CallToolResult::structured(object),
                ToolResult::Text(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
                ToolResult::Error(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
                ToolResult::Image { bytes, mime_type } => {
                    let data = base64_simd::STANDARD.encode_to_string(bytes);
                    CallToolResult::success(vec![ContentBlock::image(data, mime_type)])
                }
                _ => CallToolResult::error(Vec::new()),
            };
            Ok(result.into())
        })
    })
}

async fn run(hook: &Hook, name: String, arguments: Value) -> ToolResult {
    let (responder, result) = oneshot::channel();
    hook(Call { name, arguments, responder });
    result.await.unwrap_or_else(|_| ToolResult::Error("The run is over.".into()))
}
