//! `/metrics`, in Prometheus's text format.

use axum::http::header;
use axum::response::IntoResponse;

pub async fn scrape() -> impl IntoResponse {
    let text = concat!(
        "# HELP oncehook_build_info The running version.\n",
        "# TYPE oncehook_build_info gauge\n",
        "oncehook_build_info{version=\"",
        env!("CARGO_PKG_VERSION"),
        "\"} 1\n"
    );
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
