/// Builds in seconds for every platform, which the post-quantum provider does not.
#[expect(deprecated)]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A client that follows no redirects, since they would carry signatures and tokens to another host.
#[cfg(feature = "http-client")]
pub fn http_client() -> reqwest::ClientBuilder {
    // Fails only if the app has chosen a provider already, which then serves.
    let _ = crypto().install_default();
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("oncehook/", env!("CARGO_PKG_VERSION")))
}
