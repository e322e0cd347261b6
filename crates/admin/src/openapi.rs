//! The OpenAPI document, generated from the routes and their types.

use axum::Json;
use axum::extract::OriginalUri;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder, Server};

use crate::error::ApiError;

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "oncehook", description = "The event log and the billing ledger."), components(schemas(ApiError)), security(("token" = [])))]
struct Base;

pub async fn document(OriginalUri(uri): OriginalUri) -> Json<OpenApi> {
    let mut document = <Base as utoipa::OpenApi>::openapi().merge_from(crate::api::routes().into_openapi());
    let prefix = uri.path().strip_suffix("/v1/openapi.json").filter(|prefix| !prefix.is_empty());
    document.servers = Some(vec![Server::new(prefix.unwrap_or("/"))]);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);

    let error = Content::new(Some(Ref::from_schema_name("Error")));
    let error = ResponseBuilder::new().description("A refusal or a failure").content("application/json", error).build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    Json(document)
}
