//! The event log and jobs.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use oncehook::{EventFilter, EventRecord, JobFilter, JobRecord, Page};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Done, IdPath, given};
use crate::error::{ApiError, Result};
use crate::extract::{Path, Query};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct EventPath {
    /// The source's name.
    source: String,
    /// The event's id.
    id: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct EventsQuery {
    source: Option<String>,
    /// An exact type, such as `invoice.paid`.
    r#type: Option<String>,
    /// `received`, `processing`, `processed` or `failed`.
    status: Option<String>,
    /// From 1 to 1000. The default is 100.
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct JobsQuery {
    /// `received`, `processing`, `failed`, or `dead` for failed jobs whose attempts are used up.
    status: Option<String>,
    /// Such as `destination:app`.
    queue: Option<String>,
    /// From 1 to 1000. The default is 100.
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// How many deliveries were queued.
#[derive(Serialize, ToSchema)]
pub struct Replayed {
    queued: usize,
}

fn unknown() -> ApiError {
    ApiError::not_found("This source has no event with this id.")
}

/// List events, of both modes
#[utoipa::path(get, path = "/v1/events", params(EventsQuery), responses((status = OK, body = Page<EventRecord>)))]
pub(super) async fn list_events(
    State(admin): crate::State,
    Query(query): Query<EventsQuery>,
) -> Result<Json<Page<EventRecord>>> {
    let EventsQuery { source, r#type, status, limit, cursor } = query;
    let status = given(status).map(|status| serde_json::from_value(status.into())).transpose();
    let status = status.map_err(|error| ApiError::invalid(format_args!("status: {error}")))?;
    let filter = EventFilter { source: given(source), kind: given(r#type), status, warned: false, limit, cursor };
    Ok(Json(admin.engine.events(&filter).await?))
}

/// Get an event and its attempts
#[utoipa::path(get, path = "/v1/events/{source}/{id}", params(EventPath), responses((status = OK, body = EventRecord)))]
pub(super) async fn get_event(State(admin): crate::State, Path(path): Path<EventPath>) -> Result<Json<EventRecord>> {
    admin.engine.event(&path.source, &path.id).await?.map(Json).ok_or_else(unknown)
}

/// Get an event's body, as it was received
#[utoipa::path(get, path = "/v1/events/{source}/{id}/raw", params(EventPath), responses((status = OK, content_type = "application/octet-stream")))]
pub(super) async fn get_payload(State(admin): crate::State, Path(path): Path<EventPath>) -> Result<impl IntoResponse> {
    let Some(payload) = admin.engine.payload(&path.source, &path.id).await? else {
        admin.engine.event(&path.source, &path.id).await?.ok_or_else(unknown)?;
        return Err(ApiError::not_found("This event's payload was erased, or dropped after `retention`."));
    };
    // A sender chose these bytes, so no browser may take them for a page.
    Ok(([(header::CONTENT_TYPE, "application/octet-stream"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], payload))
}

/// Run an event's deliveries again
#[utoipa::path(post, path = "/v1/events/{source}/{id}/replay", params(EventPath), responses((status = OK, body = Replayed)))]
pub(super) async fn replay_event(State(admin): crate::State, Path(path): Path<EventPath>) -> Result<Json<Replayed>> {
    Ok(Json(Replayed { queued: admin.engine.replay(&path.source, &path.id).await? }))
}

/// List the jobs that are still owed: deliveries of events and notices, and tasks
#[utoipa::path(get, path = "/v1/jobs", params(JobsQuery), responses((status = OK, body = Page<JobRecord>)))]
pub(super) async fn list_jobs(
    State(admin): crate::State,
    Query(query): Query<JobsQuery>,
) -> Result<Json<Page<JobRecord>>> {
    let JobsQuery { status, queue, limit, cursor } = query;
    let filter = JobFilter { status: given(status), queue: given(queue), limit, cursor };
    Ok(Json(admin.engine.jobs(&filter).await?))
}

/// Run a job again
#[utoipa::path(post, path = "/v1/jobs/{id}/replay", params(IdPath), responses((status = OK, body = Done)))]
pub(super) async fn replay_job(State(admin): crate::State, Path(path): Path<IdPath>) -> Result<Json<Done>> {
    admin.engine.replay_job(&path.id).await?;
    Ok(Json(Done::OK))
}
