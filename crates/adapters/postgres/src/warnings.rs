//! Catches the warnings that PostgreSQL sends during a call.
//!
//! If a commit's wait for a synchronous standby is cancelled, by `statement_timeout` or by a cancel request, the
//! call succeeds although the standby may lack the commit. A warning is the only sign of it that an ordinary user
//! gets. sqlx hands warnings to `tracing` and to nothing else, so the call runs under a subscriber that keeps them.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::LazyLock;

use tracing::field::Field;
use tracing::instrument::WithSubscriber;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

const TARGET: &str = "sqlx::postgres::notice";

/// Made once, since each new subscriber makes `tracing` revisit every logging statement.
static CATCHER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Catcher));

tokio::task_local! {
    static WARNING: RefCell<Option<String>>;
}

/// The call's result, and the last warning that came with it.
pub async fn catch<T>(call: impl Future<Output = T>) -> (T, Option<String>) {
    let watched = async {
        let value = call.with_subscriber(CATCHER.clone()).await;
        (value, WARNING.with(RefCell::take))
    };
    WARNING.scope(RefCell::default(), watched).await
}

struct Catcher;

impl Subscriber for Catcher {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == TARGET && *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| text = format!("{value:?}"));
        _ = WARNING.try_with(|warning| warning.replace(Some(text)));
    }

    // No span is enabled, so the rest is never called.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
