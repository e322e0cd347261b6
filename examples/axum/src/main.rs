use anyhow::Context;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let secret =
        std::env::var("STRIPE_WEBHOOK_SECRET").context("set STRIPE_WEBHOOK_SECRET to the endpoint's secret")?;
    let hook = licences::webhook(&secret, licences::database("licences.db".as_ref()).await?, "outbox".into())?;
    hook.ready().await?;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await.context("cannot listen on port 3000")?;
    println!("Send webhooks to http://127.0.0.1:3000/webhooks/stripe");
    Ok(axum::serve(listener, axum::Router::new().route_service("/webhooks/stripe", hook)).await?)
}
