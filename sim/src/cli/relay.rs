//! `samploop relay`, which gives the tools of `drive agent` to an agent that has MCP only on stdio.

use anyhow::ensure;
use reqwest::{Client, Url, header};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    task::JoinSet,
};

use super::{Exit, output::print};

#[derive(clap::Args)]
pub struct Args {
    /// The value of SAMPLOOP_TOOLS_URL
    url: Url,
}

pub fn run(Args { url }: Args) -> anyhow::Result<Exit> {
    ensure!(url.host_str() == Some("127.0.0.1"), "the tools of a drive are on 127.0.0.1");
    #[allow(deprecated, reason = "the other provider needs a C build system")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let client = Client::builder().tls_certs_only([]).no_proxy().build()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // Calls are held for as long as the drive likes, so none may wait for another.
        let (mut lines, mut calls) = (BufReader::new(tokio::io::stdin()).lines(), JoinSet::new());
        while let Some(line) = lines.next_line().await? {
            calls.spawn(forward(client.clone(), url.clone(), line));
        }
        calls.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        Ok(Exit::Clean)
    })
}

/// The tools keep no session, and answer each request with one line of JSON.
async fn forward(client: Client, url: Url, message: String) -> anyhow::Result<()> {
    let request = client
        .post(url)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::ACCEPT, "application/json, text/event-stream");
    let response = request.body(message).send().await?.text().await?;
    if response.starts_with('{') { print(&format!("{response}\n")) } else { Ok(()) }
}
