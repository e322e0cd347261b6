//! Probes for load balancers and orchestrators.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use crate::api::Done;
use crate::error::{ApiError, Result};

pub async fn alive() -> Json<Done> {
    Json(Done::OK)
}

pub async fn ready(State(admin): crate::State) -> Result<Json<Done>> {
    admin.engine.ready().await.map(|()| Json(Done::OK)).map_err(|error| {
        tracing::debug!("not ready: {error}");
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "The store is unreachable, or takes no writes.")
    })
}
