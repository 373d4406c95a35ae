//! SIGTERM and SIGINT.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::background::runtime;
use crate::log;

const EXIT_DEADLINE: Duration = Duration::from_secs(24);

/// For a command that ends its work in order. The flag is set by either signal. A second SIGINT or the
/// deadline ends the process at once, which is as safe as a crash.
pub(super) fn watch() -> std::io::Result<Arc<AtomicBool>> {
    let (mut terminate, mut interrupt) = listen()?;
    let flag = Arc::new(AtomicBool::new(false));
    let is_signalled = Arc::clone(&flag);
    runtime().spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        log::info!("shutting down");
        is_signalled.store(true, Ordering::Relaxed);
        let _ = tokio::time::timeout(EXIT_DEADLINE, interrupt.recv()).await;
        std::process::exit(1);
    });
    Ok(flag)
}

/// For the other commands, which are safe to interrupt. The kernel ends any process on these signals
/// except a container's first, which must do so itself.
pub(super) fn exit_on_signal() -> std::io::Result<()> {
    if std::process::id() != 1 {
        return Ok(());
    }
    let (mut terminate, mut interrupt) = listen()?;
    runtime().spawn(async move {
        let kind = tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        };
        // A shell reports this status for a process that the signal has ended.
        std::process::exit(128 + kind.as_raw_value());
    });
    Ok(())
}

fn listen() -> std::io::Result<(Signal, Signal)> {
    let _entered = runtime().enter();
    Ok((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
}
