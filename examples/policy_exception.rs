//! A compliance server with a handler of its own. The model drafts a policy exception with two
//! tools that change nothing. Filing it is a second outer tool, which the loop cannot reach, and
//! which the host can put to its user like any other.

use std::{collections::BTreeMap, sync::Mutex};

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, JsonObject,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
        ToolAnnotations,
    },
    service::RequestContext,
};
use samploop::{
    Class, Policy, Task, ToolResult,
    runtime::{AsyncTool, Runner, stdio},
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

const POLICY: &str = r#"
name = "exceptions-1"
owner = "the compliance team"

[budget]
max_requests = 6
max_tool_calls = 8
max_tokens_per_request = 1200
"#;

const SECTIONS: [(&str, &str); 2] = [
    ("POL-14", "Revision 8: an exception lasts 90 days at most."),
    ("POL-15", "Revision 3: an exception names the controls that stand in for the rule."),
];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Section {
    #[schemars(regex(pattern = "^[A-Z]+-[0-9]+$"))]
    section_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Case {
    case_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Draft {
    case_id: String,
    scope: String,
    justification: String,
    expires_in_days: u32,
    controls: String,
}

impl Draft {
    fn faults(&self) -> Vec<String> {
        let texts = [
            ("scope", &self.scope),
            ("justification", &self.justification),
            ("controls", &self.controls),
        ];
        let empty = texts.into_iter().filter(|(_, text)| text.trim().is_empty());
        let too_long = (self.expires_in_days > 90).then(|| "POL-14 allows 90 days at most".into());
        empty.map(|(field, _)| format!("{field} is empty")).chain(too_long).collect()
    }
}

struct Compliance {
    drafter: Runner,
    filed: Mutex<BTreeMap<String, Draft>>,
}

impl Compliance {
    fn new() -> Result<Self, Box<dyn std::error::Error>> {
        let read =
            async |input: Section, _| match SECTIONS.iter().find(|(id, _)| *id == input.section_id)
            {
                Some((_, text)) => ToolResult::Text((*text).into()),
                None => ToolResult::Error("There is no such section.".into()),
            };
        let check = async |draft: Draft, _| json!({ "faults": draft.faults() });
        let instructions = "Draft a policy exception from sections POL-14 and POL-15 alone, check it, \
            and answer with its fields as JSON. Say where a claim has no support.";
        let drafter = Runner::builder()
            .policy(Policy::from_toml(POLICY)?)
            .tool(
                AsyncTool::new("read_policy_section", "Read one section of the policy", read)
                    .class(Class::Read),
            )
            .tool(
                AsyncTool::new("check_exception_fields", "List a draft's faults", check)
                    .class(Class::Preview),
            )
            .configure(|config| config.with_system_prompt(instructions))
            .build()?;
        Ok(Self { drafter, filed: Mutex::default() })
    }

    /// Checks the draft again, since the model may have skipped that or changed it afterwards.
    fn file(&self, draft: Draft) -> Result<String, String> {
        let faults = draft.faults();
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        let mut filed = self.filed.lock().map_err(|error| error.to_string())?;
        if filed.contains_key(&draft.case_id) {
            return Err("This case already has an exception.".into());
        }
        filed.insert(draft.case_id.clone(), draft);
        Ok("Filed.".into())
    }
}

impl ServerHandler for Compliance {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let draft = Tool::new("draft_policy_exception", "Preview an exception", JsonObject::new());
        let file =
            Tool::new("file_policy_exception", "File a reviewed exception", JsonObject::new());
        Ok(ListToolsResult::with_all_items(vec![
            draft.with_input_schema::<Case>().annotate(ToolAnnotations::new().read_only(true)),
            file.with_input_schema::<Draft>(),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match &*request.name {
            "draft_policy_exception" => {
                let Case { case_id } = arguments(&request)?;
                let task = Task::new(format!("Draft an exception for case {case_id:?}."));
                self.drafter.call_tool(task, &request, &context).await
            }
            "file_policy_exception" => Ok(match self.file(arguments(&request)?) {
                Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]).into(),
                Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]).into(),
            }),
            _ => Err(ErrorData::invalid_params("There is no such tool.", None)),
        }
    }
}

fn arguments<T: DeserializeOwned>(request: &CallToolRequestParams) -> Result<T, ErrorData> {
    serde_json::from_value(json!(request.arguments))
        .map_err(|error| ErrorData::invalid_params(error.to_string(), None))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    rmcp::serve_server(Compliance::new()?, stdio()).await?.waiting().await?;
    Ok(())
}
