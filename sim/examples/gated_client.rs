//! samploop's own client, with a canned model, as a subject for `samploop drive client`.
//!
//! Usage: `gated_client URL|COMMAND [no-tools]`

use std::process::Stdio;

use rmcp::{
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt},
    transport::StreamableHttpClientTransport,
};
use samploop::{
    gate::{Decision, Limits},
    protocol::Capabilities,
    runtime::{GatedClient, Reply, Sample},
};

const ANSWER: &str =
    r#"{"role":"assistant","model":"canned","content":{"type":"text","text":"5"}}"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [server, rest @ ..] = &arguments[..] else { anyhow::bail!("give a URL or a command") };
    let capabilities = if rest.is_empty() { Capabilities::TOOLS } else { Capabilities::BASIC };
    let limits = Limits { capabilities, max_requests_per_minute: u64::MAX, ..Limits::default() };
    let model = async |_: Sample| Ok(Reply::new(ANSWER));
    let client = GatedClient::new("drive", limits, model, |_| async { Decision::Approve });

    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: Some(ProtocolVersion::V_2025_11_25),
    };
    let client = if server.starts_with("http") {
        #[allow(deprecated, reason = "the other provider needs a C build system")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let transport = StreamableHttpClientTransport::from_uri(server.as_str());
        client.serve_with_lifecycle(transport, lifecycle).await?
    } else {
        let mut server = tokio::process::Command::new(server)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let pipes = server.stdout.take().zip(server.stdin.take());
        client.serve_with_lifecycle(pipes.ok_or(anyhow::anyhow!("no pipes"))?, lifecycle).await?
    };
    // On 2026-07-28 each refusal ends a call, and to call again is far cheaper than a restart.
    while !client.is_transport_closed() {
        client.call_tool(CallToolRequestParams::new("run_loop")).await.ok();
    }
    Ok(())
}
