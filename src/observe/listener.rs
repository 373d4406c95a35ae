//! Accepts HTTP connections, but never so many that Kafka's would lack file descriptors.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const MAX_CONNECTIONS: usize = 64;
/// Longer than the usual time between two scrapes, which share a connection.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, routes: Router) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE_TIMEOUT);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes room. To refuse the newest would let silent clients fail the probes.
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _closed = oldest.await;
        }
        let service = TowerToHyperService::new(routes.clone());
        connections.push_back(tokio::spawn(http.serve_connection(TokioIo::new(socket), service)));
    }
}
