//! For each rule, the least traffic that breaks it.

use samploop::admit::Rule;

/// Traffic whose last message breaks one rule and no other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    /// JSON Lines, as `samploop check` reads them.
    pub log: String,
    /// The policy file that it needs, if any.
    pub policy: Option<&'static str>,
}

const HI: &str = r#"{"role":"user","content":{"type":"text","text":"Hi"}}"#;
const TEXT: &str = r#"{"type":"text","text":"5"}"#;
const USE: &str = r#"{"type":"tool_use","id":"a","name":"sum","input":{}}"#;
const RESULT: &str = r#"{"type":"tool_result","toolUseId":"a","content":[]}"#;
const TOOLS: &str = r#","tools":[{"name":"sum","inputSchema":{"type":"object"}}]"#;
const CALL: &str = r#"{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"ask"}}"#;
const CANCEL: &str =
    r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#;
const STATELESS: &str = r#""name":"ask","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;

impl Example {
    /// The example of `rule`, or `None` if only the loop itself can know that it is broken.
    pub fn of(rule: Rule) -> Option<Self> {
        let policy = match rule {
            Rule::RequestBudget => Some("[budget]\nmax_requests = 1\n"),
            Rule::CallBudget => Some("[budget]\nmax_tool_calls = 1\n"),
            Rule::TokenBudget => Some("[budget]\nmax_tokens_per_request = 50\n"),
            Rule::DepthBudget => Some("[budget]\nmax_depth = 1\n"),
            Rule::ResultBudget => Some("[budget]\nmax_result_bytes = 256\n"),
            _ => None,
        };
        Some(Self { log: messages(rule)?.join("\n") + "\n", policy })
    }
}

fn messages(rule: Rule) -> Option<Vec<String>> {
    let choice = |mode| format!(r#"{TOOLS},"toolChoice":{{"mode":"{mode}"}}"#);
    let result_with = |text: &str| RESULT.replace("[]", &format!("[{}]", TEXT.replace('5', text)));
    let lone = |history: &str| vec![request(1, history, "")];
    let after = |handshake: [String; 2], more| [&handshake[..], &[request(1, HI, more)]].concat();
    let second = |block: &str| block.replace(r#""a""#, r#""b""#);
    let run = |more: &str, uses: &str, stop| {
        vec![request(1, HI, more), reply(1, uses, stop), request(2, &round(USE, RESULT), more)]
    };
    Some(match rule {
        Rule::ProtocolVersion => {
            after(handshake("2025-06-18", r#""sampling":{"tools":{}}"#), TOOLS)
        }
        Rule::WrongMethod => vec![request(1, HI, "").replace("createMessage", "create")],
        Rule::MissingSamplingCapability => after(handshake("2025-11-25", ""), ""),
        Rule::MissingToolsCapability => after(handshake("2025-11-25", r#""sampling":{}"#), TOOLS),
        Rule::DuplicateRequestId => {
            vec![request(1, HI, ""), reply(1, TEXT, "endTurn"), request(1, HI, "")]
        }
        Rule::UnmatchedResponse => {
            vec![request(1, HI, ""), reply(1, TEXT, "endTurn").replace(":1,", r#":"1","#)]
        }
        Rule::MalformedMessage => lone(r#"{"role":"user","content":"Hi"}"#),
        Rule::WrongRole => lone(&HI.replace("user", "system")),
        Rule::DuplicateToolUseId => {
            vec![request(1, HI, TOOLS), reply(1, &format!("{USE},{USE}"), "toolUse")]
        }
        Rule::EmptyToolUseId => {
            vec![request(1, HI, TOOLS), reply(1, &USE.replace(r#""a""#, r#""""#), "toolUse")]
        }
        Rule::ReusedToolUseId => lone(&(round(USE, RESULT) + &round(USE, RESULT)[HI.len()..])),
        Rule::MixedToolResult => lone(&round(USE, &format!("{RESULT},{TEXT}"))),
        Rule::MissingToolResult => lone(&round(&format!("{USE},{}", second(USE)), RESULT)),
        Rule::UnexpectedToolResult => lone(&format!(r#"{{"role":"user","content":[{RESULT}]}}"#)),
        Rule::DuplicateToolResult => lone(&round(USE, &format!("{RESULT},{RESULT}"))),
        Rule::ToolUseUnderNone => vec![request(1, HI, &choice("none")), reply(1, USE, "toolUse")],
        Rule::TextUnderRequired => {
            vec![request(1, HI, &choice("required")), reply(1, TEXT, "endTurn")]
        }
        Rule::UnknownTool => run(&TOOLS.replace("sum", "find"), USE, "toolUse"),
        Rule::InvalidToolInput => {
            run(&TOOLS.replace(r#""object""#, r#""object","required":["values"]"#), USE, "toolUse")
        }
        Rule::RequestBudget => run(TOOLS, USE, "toolUse"),
        Rule::CallBudget => {
            lone(&round(&format!("{USE},{}", second(USE)), &format!("{RESULT},{}", second(RESULT))))
        }
        Rule::TokenBudget => lone(HI),
        Rule::DepthBudget => vec![request(1, HI, r#","_meta":{"samploop/depth":2}"#)],
        Rule::ResultBudget => lone(&round(USE, &result_with(&"and so on ".repeat(26)))),
        Rule::SensitiveData => lone(&round(USE, &result_with("postgres://app:hunter2@db/main"))),
        Rule::PendingToolUse => {
            let done = response(9, &format!(r#"{{"content":[{TEXT}]}}"#));
            vec![CALL.into(), request(1, HI, TOOLS), reply(1, USE, "endTurn"), done]
        }
        Rule::ToolStopWithoutUse => vec![request(1, HI, TOOLS), reply(1, TEXT, "toolUse")],
        Rule::TruncatedCall => run(TOOLS, USE, "maxTokens"),
        // The client has to break its own rule first.
        Rule::CallUnderNone => run(&choice("none"), USE, "toolUse"),
        Rule::MetaDropped => {
            run(TOOLS, &USE.replace("{}", r#"{},"_meta":{"signature":"c2ln"}"#), "toolUse")
        }
        Rule::ReasoningDropped => {
            let call = r#"{"id":"a","type":"function","function":{"name":"sum","arguments":"{}"}}"#;
            let step = format!(r#"{{"role":"assistant","tool_calls":[{call}]}}"#);
            let result = r#"{"role":"tool","tool_call_id":"a","content":"5"}"#;
            vec![format!(r#"{{"model":"deepseek-reasoner","messages":[{step},{result}]}}"#)]
        }
        Rule::ResumedAfterCancel => {
            let mut log = run(TOOLS, USE, "toolUse");
            log.insert(1, CANCEL.into());
            log
        }
        Rule::ResubmittedAfterDenial => {
            let denial = r#"{"jsonrpc":"2.0","id":1,"error":{"code":-1,"message":"Denied"}}"#;
            vec![CALL.into(), request(1, HI, ""), denial.into(), request(2, HI, "")]
        }
        Rule::ContextWithoutCapability => {
            after(handshake("2025-11-25", r#""sampling":{}"#), r#","includeContext":"thisServer""#)
        }
        Rule::AlteredState => vec![
            call(1, "tools/call", &format!("{{{STATELESS}}}")),
            response(1, r#"{"resultType":"input_required","requestState":"abc"}"#),
            call(2, "tools/call", &format!(r#"{{{STATELESS},"requestState":"ab"}}"#)),
        ],
        Rule::LateCancel => {
            let mut log = after(handshake("2025-11-25", r#""sampling":{"tools":{}}"#), TOOLS);
            log.extend(run(TOOLS, USE, "toolUse").into_iter().skip(1));
            log.push(CANCEL.into());
            log
        }
        Rule::AnswerIgnored => {
            let stateless = STATELESS.replace("{}", r#"{"sampling":{}}"#);
            let ask = format!(
                r#"{{"resultType":"input_required","inputRequests":{{"q":{{"method":"sampling/createMessage","params":{{"messages":[{HI}],"maxTokens":99}}}}}}}}"#
            );
            let answer = format!(
                r#","inputResponses":{{"q":{{"role":"assistant","content":{TEXT},"model":"m"}}}}"#
            );
            let round = |id| {
                let params = format!("{{{stateless}{}}}", if id > 0 { &answer } else { "" });
                [call(id, "tools/call", &params), response(id, &ask)]
            };
            (0..5).flat_map(round).collect()
        }
        Rule::InputRequiredAsText => vec![
            call(1, "tools/call", &format!("{{{STATELESS}}}")),
            response(
                1,
                r#"{"resultType":"complete","content":[{"type":"text","text":"{\"resultType\":\"input_required\",\"inputRequests\":{}}"}]}"#,
            ),
        ],
        _ => return None,
    })
}

fn call(id: u8, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

fn response(id: u8, result: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

fn handshake(revision: &str, capabilities: &str) -> [String; 2] {
    let hello = |capabilities, who| {
        format!(
            r#"{{"protocolVersion":"{revision}","capabilities":{{{capabilities}}},"{who}Info":{{"name":"{who}","version":"1"}}}}"#
        )
    };
    [call(0, "initialize", &hello(capabilities, "client")), response(0, &hello("", "server"))]
}

fn request(id: u8, history: &str, more: &str) -> String {
    call(
        id,
        "sampling/createMessage",
        &format!(r#"{{"messages":[{history}],"maxTokens":99{more}}}"#),
    )
}

fn reply(id: u8, blocks: &str, stop: &str) -> String {
    response(
        id,
        &format!(
            r#"{{"role":"assistant","content":[{blocks}],"model":"m","stopReason":"{stop}"}}"#
        ),
    )
}

fn round(uses: &str, results: &str) -> String {
    format!(
        r#"{HI},{{"role":"assistant","content":[{uses}]}},{{"role":"user","content":[{results}]}}"#
    )
}
