//! The async runtimes. They serve HTTP, signals, the registry and the commands' connections.

use std::cell::RefCell;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(build);

thread_local! {
    static OWN: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

pub(crate) fn runtime() -> &'static Runtime {
    &RUNTIME
}

/// The runtime for the connections that this thread opens.
pub(crate) fn for_connections() -> Handle {
    OWN.with_borrow(Clone::clone).unwrap_or_else(|| RUNTIME.handle().clone())
}

/// Gives the connections that `work` opens a thread of their own, since one cannot feed many readers.
/// They must not outlive it.
pub(crate) fn with_own_connections<T>(work: impl FnOnce() -> T) -> T {
    let runtime = build();
    OWN.set(Some(runtime.handle().clone()));
    let result = work();
    OWN.set(None);
    runtime.shutdown_background();
    result
}

fn build() -> Runtime {
    let built = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("background")
        .enable_all()
        .build();
    built.expect("the operating system gives a thread and an event queue")
}
