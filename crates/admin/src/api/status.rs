//! How things stand.

use axum::Json;
use axum::extract::State;
use oncehook::status::Report;

use super::ModeQuery;
use crate::error::Result;
use crate::extract::Query;

/// Get what arrives, what is owed, and what needs a look
#[utoipa::path(get, path = "/v1/status", params(ModeQuery), responses((status = OK, body = Report)))]
pub(super) async fn get_status(State(admin): crate::State, Query(query): Query<ModeQuery>) -> Result<Json<Report>> {
    Ok(Json(admin.engine.status_in(query.mode.unwrap_or(admin.engine.mode())).await?))
}
