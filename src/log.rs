//! Log lines without secrets. A program that embeds the library has its own subscriber, so they are
//! taken out before a line reaches any.

/// Takes what `tracing`'s macros take: fields, and then a format with its arguments.
macro_rules! event {
    ($level:ident, $($field:ident $(= $value:expr)?,)* $format:literal $($arguments:tt)*) => {
        tracing::$level!(
            $($field $(= $value)?,)*
            "{}",
            $crate::secret::scrub(&format!($format $($arguments)*))
        )
    };
}

macro_rules! error {
    ($($line:tt)+) => { $crate::log::event!(error, $($line)+) };
}

/// Only `use` can give a macro the name of the attribute `warn`.
macro_rules! warning {
    ($($line:tt)+) => { $crate::log::event!(warn, $($line)+) };
}

macro_rules! info {
    ($($line:tt)+) => { $crate::log::event!(info, $($line)+) };
}

macro_rules! debug {
    ($($line:tt)+) => { $crate::log::event!(debug, $($line)+) };
}

pub(crate) use {debug, error, event, info, warning as warn};

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    #[test]
    fn a_secret_does_not_reach_another_programs_subscriber() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber =
            tracing_subscriber::fmt().with_writer(Arc::new(file.reopen().unwrap())).finish();
        crate::secret::remember("correct-horse");
        let (topic, error) = ("orders", "refused correct-horse");
        tracing::subscriber::with_default(subscriber, || {
            super::warn!(topic, "cannot log in: {error}")
        });
        let line = std::fs::read_to_string(file.path()).unwrap();
        assert!(
            line.contains("cannot log in: refused [redacted]") && line.contains(topic),
            "{line}"
        );
    }
}
