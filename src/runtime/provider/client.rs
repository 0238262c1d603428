//! An HTTP client that takes the key to one place only.

use std::{error::Error, net::IpAddr, sync::Arc, time::Duration};

use reqwest::{Client, Url, redirect};
use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider};
use rustls_platform_verifier::BuilderVerifierExt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A run sets its own, shorter limit. A client's gate has only this one.
const TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) fn build(url: &Url) -> Result<Client, Box<dyn Error>> {
    let builder = Client::builder()
        .user_agent(concat!("samploop/", env!("CARGO_PKG_VERSION")))
        // reqwest drops `authorization` on the way to another host, but not `x-api-key` or the body.
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
        .tls_backend_preconfigured(tls(url)?);
    // A proxy would read the key, and then look for the endpoint on its own machine.
    Ok(if is_loopback(url) { builder.no_proxy() } else { builder }.build()?)
}

/// Made here, since reqwest would need a process-wide default, which is not a library's to set.
fn tls(url: &Url) -> Result<ClientConfig, rustls::Error> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange; a program's own default wins"
    )]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    let crypto = CryptoProvider::get_default().map_or_else(ring, Arc::clone);
    let builder =
        ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let builder = match url.scheme() {
        "https" => builder.with_platform_verifier()?,
        // Plain HTTP has to work on a system that has no certificates.
        _ => builder.with_root_certificates(RootCertStore::empty()),
    };
    Ok(builder.with_no_client_auth())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
