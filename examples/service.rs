//! metamirror inside a service that has its own runtime, port, metrics and signal handler.
//!
//! Run it as `service BROKERS TOPIC`. It serves `/metrics` and `/health` until Ctrl-C.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use metamirror::{App, BoxError, State, Topology, TopologyError};
use prometheus::{IntCounter, Registry, TextEncoder};
use tokio::net::TcpListener;

/// `peek` can see a record more than once, so `seen` is good for a rate and not for accounts.
fn topology(topic: &str, seen: IntCounter) -> Result<Topology, TopologyError> {
    let mut builder = Topology::builder();
    builder
        .stream([topic])
        .unprefixed_extras(["traceparent", "tracestate"])
        .filter_not(|message| message.key().is_some_and(|key| key.starts_with(b"canary-")))
        .peek(move |_| seen.inc())
        .version("1")
        .to("{topic}.public");
    builder.build()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, brokers, topic] = &arguments[..] else { return Err("give BROKERS and TOPIC".into()) };
    let (registry, seen) = (Registry::new(), IntCounter::new("shop_orders_seen_total", "Orders.")?);
    registry.register(Box::new(seen.clone()))?;

    let settings = format!("{{name: '{topic}-publisher', kafka: {{brokers: '{brokers}'}}}}");
    let mut mirror = App::new().topology(topology(topic, seen)?).start_with(settings).await?;
    mirror.register_metrics(&registry)?;

    let state = mirror.state();
    let health = async move || match &*state.borrow() {
        State::Running => (StatusCode::OK, "running".to_owned()),
        other => (StatusCode::SERVICE_UNAVAILABLE, format!("{other:?}")),
    };
    let metrics = async move || {
        TextEncoder::new()
            .encode_to_string(&registry.gather())
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new().route("/health", get(health)).route("/metrics", get(metrics));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);

    let mut state = mirror.state();
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        signalled = tokio::signal::ctrl_c() => signalled?,
        _ = state.wait_for(|state| matches!(state, State::Failed(_))) => {}
    }
    Ok(mirror.close().await?)
}

#[cfg(test)]
mod tests {
    use metamirror::{Piped, Record, TopologyTestDriver};

    use super::*;

    #[test]
    fn canaries_are_left_out_and_traces_go_on() {
        let seen = IntCounter::new("seen", "Orders.").unwrap();
        let mut driver = TopologyTestDriver::new(topology("orders", seen.clone()).unwrap());
        let order = Record::new("orders", "{}").with_header("h-traceparent", "00-1-2-01");

        assert_eq!(driver.pipe(order.clone().with_key("canary-1")), Ok(Piped::Filtered));
        assert_eq!(driver.pipe(order.with_key("customer-1")), Ok(Piped::Mirrored));

        assert_eq!(driver.read("orders.public")[0].header("traceparent"), Some(&b"00-1-2-01"[..]));
        assert_eq!(seen.get(), 1);
    }
}
