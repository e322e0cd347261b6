//! The router inside another app. The `oncehook-cli` crate tests each call over a socket.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use oncehook::ledger::Billing;
use oncehook::{Engine, Store};
use serde_json::Value;
use tower_service::Service;

async fn get(app: &mut Router, path: &str, token: &str) -> (u16, Value) {
    let request = Request::get(path).header("authorization", format!("bearer {token}")).body(Body::empty()).unwrap();
    let (head, body) = app.call(request).await.unwrap().into_parts();
    (head.status.as_u16(), serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap())
}

#[tokio::test]
async fn works_under_a_prefix_with_the_stored_token() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&format!("sqlite://{}/oncehook.db", folder.path().display())).unwrap();
    let engine = Engine::builder(store).billing(Billing::default()).build().unwrap();
    let token = engine.api_token().await.unwrap();
    let app = &mut Router::new()
        .nest("/teams/{team}", oncehook_admin::router(engine.clone(), None))
        .nest("/blank", oncehook_admin::router(engine, Some(String::new())));

    assert_eq!(get(app, "/teams/a/v1/subjects/u", &token).await.1["subject"], "u");
    assert_eq!(get(app, "/teams/a/v1/subjects/u", "wrong").await.0, 401);
    assert_eq!(get(app, "/teams/a/v1/nothing", &token).await.1["error"]["code"], "unknown_route");
    assert_eq!(get(app, "/teams/a/v1/openapi.json", &token).await.1["servers"][0]["url"], "/teams/a");
    assert_eq!(get(app, "/blank/v1/subjects/u", "").await.0, 401);
}
