//! Sends webhooks straight to the engine, and everything else to the API.

use axum::Router;
use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use oncehook::{Begun, Engine};
use tower_service::Service;

pub struct Routes {
    pub engine: Engine,
    pub api: Router,
}

impl Routes {
    pub async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let uri = request.uri().clone();
        let Some(source) = uri.path().strip_prefix("/webhooks/") else {
            let Ok(response) = self.api.clone().call(request).await;
            return response;
        };
        match self.engine.receive(source.strip_suffix('/').unwrap_or(source), request).await {
            Begun::Answer(reply) => oncehook::response(reply).map(Body::new),
            Begun::Run(_) => unreachable!("the server registers no handler"),
        }
    }
}
