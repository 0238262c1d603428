//! The least that makes a loop on rmcp: no validation, no budget, no record, and unprotected state.

use rmcp::{
    ClientHandler, ErrorData, RoleClient, RoleServer, ServerHandler, model::*,
    service::RequestContext,
};
use serde_json::{Value, from_value, json};

use crate::traffic::{params, reply, text, uses};

pub struct Server {
    template: CreateMessageRequestParams,
    stateless: bool,
}

impl Server {
    pub fn new(stateless: bool) -> Self {
        Self { template: from_value(params(0, 0, &Value::Null)).unwrap(), stateless }
    }

    fn request(&self, messages: &[SamplingMessage]) -> CreateMessageRequestParams {
        let mut request = self.template.clone();
        request.messages = messages.to_vec();
        if messages.len() > 1 {
            request.tool_choice = Some(ToolChoice::none());
        }
        request
    }
}

/// Adds the reply and its results to `messages`, or returns the answer.
fn advance(
    messages: &mut Vec<SamplingMessage>,
    reply: CreateMessageResult,
) -> Option<CallToolResponse> {
    let run = |tool_use: &ToolUseContent| {
        let sum =
            |values: &Vec<Value>| values.iter().filter_map(Value::as_f64).sum::<f64>().to_string();
        let text = tool_use.input.get("values").and_then(Value::as_array).map_or("0.2".into(), sum);
        SamplingMessageContentBlock::tool_result(
            tool_use.id.clone(),
            vec![ContentBlock::text(text)],
        )
    };
    let results: Vec<_> =
        reply.message.content.iter().filter_map(|block| block.as_tool_use()).map(run).collect();
    if results.is_empty() {
        let texts = reply.message.content.iter().filter_map(|block| block.as_text());
        return Some(
            CallToolResult::success(
                texts.map(|block| ContentBlock::text(block.text.clone())).collect(),
            )
            .into(),
        );
    }
    messages.extend([reply.message, SamplingMessage::new_multiple(Role::User, results)]);
    None
}

impl ServerHandler for Server {
    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut messages = match &call.request_state {
            Some(state) => serde_json::from_str(state).unwrap(),
            None => vec![SamplingMessage::user_text(
                call.arguments.unwrap()["prompt"].as_str().unwrap(),
            )],
        };
        if !self.stateless {
            loop {
                let reply = context.peer.create_message(self.request(&messages)).await.unwrap();
                if let Some(answer) = advance(&mut messages, reply) {
                    return Ok(answer);
                }
            }
        }
        let reply = call.input_responses.and_then(|mut responses| responses.remove("turn"));
        Ok(reply
            .and_then(|reply| advance(&mut messages, from_value(reply).unwrap()))
            .unwrap_or_else(|| {
                let request =
                    InputRequest::CreateMessage(CreateMessageRequest::new(self.request(&messages)));
                InputRequiredResult::new(
                    Some([("turn".into(), request)].into()),
                    serde_json::to_string(&messages).ok(),
                )
                .into()
            }))
    }
}

/// Makes two parallel calls, and then answers.
pub struct Client([CreateMessageResult; 2]);

impl Client {
    pub fn new() -> Self {
        Self(
            [uses(0, 2), text("5, at a rate of 0.2.")]
                .map(|content| from_value(reply(content)).unwrap()),
        )
    }
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            from_value(json!({ "sampling": { "tools": {} } })).unwrap(),
            Implementation::new("bench", "1"),
        )
    }

    async fn create_message(
        &self,
        request: CreateMessageRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<CreateMessageResult, ErrorData> {
        Ok(self.0[usize::from(request.messages.len() > 1)].clone())
    }
}
