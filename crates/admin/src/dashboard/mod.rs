//! The dashboard: pages rendered on the server, with no script.
//!
//! Every page is `/dashboard/NAME`, and all else about it is in its query. So links are relative and need no prefix,
//! the cookie's default path covers the dashboard alone, and no proxy or framework normalises an id.

mod actions;
mod chart;
mod format;
mod layout;
mod pages;
mod parts;
mod payload;
mod session;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::extract::{OriginalUri, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use self::visit::Visit;
use crate::Admin;
use crate::error::{ApiError, Result};

pub fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/", get(enter))
        .route("/dashboard", get(Redirect::to("dashboard/status")))
        .route("/dashboard/", get(Redirect::to("status")))
        .route("/dashboard/{dashboard_page}", get(serve).post(serve))
}

/// The mount point may lack its last slash, so this one link cannot be relative to the page alone.
async fn enter(OriginalUri(uri): OriginalUri, headers: HeaderMap) -> Redirect {
    let is_path = |prefix: &&str| prefix.starts_with('/') && !prefix.contains("//") && !prefix.contains(['\\', '\t']);
    let prefix = match headers.get("x-forwarded-prefix").and_then(|value| value.to_str().ok()).filter(is_path) {
        Some(prefix) => prefix.to_owned(),
        None => format!("./{}", uri.path().rsplit('/').next().unwrap_or_default()),
    };
    Redirect::to(&format!("{}/dashboard/status", prefix.trim_end_matches('/')))
}

async fn serve(State(admin): crate::State, request: Request) -> Response {
    let mut response = answer(&admin, request).await.unwrap_or_else(|error| layout::failure(None, &error));
    layout::protect(response.headers_mut());
    response
}

async fn answer(admin: &Admin, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let (key, posted) = (session::Key::of(admin).await?, head.method == Method::POST);
    let mut visit = Visit::new(&admin.engine, &head.uri)?;
    if posted {
        session::refuse_other_sites(&head.headers)?;
        visit.read_form(body).await?;
    }
    if visit.page == "sign-in" {
        return if posted {
            session::sign_in(admin, &key, &visit, &head).await
        } else {
            Ok(session::form(&visit, false))
        };
    }
    let Some(form_token) = key.form_token(&head.headers) else {
        return Ok(session::ask(&visit, posted).into_response());
    };
    visit.form_token = form_token;
    let answered = if posted { actions::run(&visit).await } else { pages::show(&visit).await };
    Ok(answered.unwrap_or_else(|error| layout::failure(Some(&visit), &error)))
}

fn unknown_page() -> ApiError {
    ApiError::not_found("The dashboard has no such page.")
}

fn forbidden(message: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "forbidden", message)
}
