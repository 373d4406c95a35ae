//! The HTTP port: metrics, probes and the status page.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;

use super::Watched;
use super::status::History;
use crate::background::runtime;

/// The page's own files and its data, and nothing else, whatever text ends up in it.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Each with its path and its content type.
const PAGE_FILES: [(&str, &str, &str); 15] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/plot.css", CSS, include_str!("page/plot.css")),
    ("/status.css", CSS, include_str!("page/status.css")),
    ("/table.css", CSS, include_str!("page/table.css")),
    ("/choices.js", SCRIPT, include_str!("page/choices.js")),
    ("/commands.js", SCRIPT, include_str!("page/commands.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/health.js", SCRIPT, include_str!("page/health.js")),
    ("/migration.js", SCRIPT, include_str!("page/migration.js")),
    ("/plot.js", SCRIPT, include_str!("page/plot.js")),
    ("/problems.js", SCRIPT, include_str!("page/problems.js")),
    ("/replica.js", SCRIPT, include_str!("page/replica.js")),
    ("/status.js", SCRIPT, include_str!("page/status.js")),
    ("/table.js", SCRIPT, include_str!("page/table.js")),
];

/// Serves until the process ends. Returns the address that was bound.
pub(crate) fn serve(address: &str, watched: Watched) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    let _entered = runtime().enter();
    let listener = tokio::net::TcpListener::from_std(listener)?;

    let history = Arc::new(Mutex::new(History::new()));
    let (samples, sampled) = (Arc::clone(&history), watched.clone());
    runtime().spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            sampled.forget_deleted_topics();
            samples.lock().sample(&sampled.metrics);
        }
    });
    let mut routes = Router::new();
    for (path, content_type, body) in PAGE_FILES {
        routes = routes.route(path, get(async move || asset(content_type, body)));
    }
    let routes = routes
        .route(
            "/status.json",
            get(async move |State(watched): State<Watched>| Json(watched.to_json(&history.lock()))),
        )
        .route("/metrics", get(exposition))
        .route(
            "/healthz",
            get(async |State(watched): State<Watched>| probe(watched.status.liveness())),
        )
        .route(
            "/readyz",
            get(async |State(watched): State<Watched>| probe(watched.status.readiness())),
        )
        .with_state(watched);
    runtime().spawn(super::listener::serve(listener, routes));
    Ok(bound)
}

async fn exposition(State(watched): State<Watched>) -> Response {
    match watched.exposition() {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn probe(result: Result<(), String>) -> (StatusCode, String) {
    match result {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, crate::secret::scrub(&why) + "\n"),
    }
}

fn asset(content_type: &'static str, body: &'static str) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body)
}
