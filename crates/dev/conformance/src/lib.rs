//! One suite that holds every store to the contracts of the ports. Internal, and all of it is tests.
#![cfg(test)]

mod assumed;
mod browse;
mod envelopes;
mod fixtures;
mod gaps;
mod groups;
mod import;
mod indexes;
mod log;
mod model;
mod opening;
mod restores;
mod role_state;
mod roles;
mod scavenge;
mod seek;
mod staging_on_postgres;
mod times;

/// Runs each case, an `async fn(store: Arc<impl Store>)`, on a fresh store of every kind, with dense
/// positions and with sparse ones. A case that is not listed is dead code, which the lints refuse.
macro_rules! on_every_store {
    ($($case:ident),+ $(,)?) => {
        $crate::on_one_store!(sqlite, sqlite, 1, $($case),+);
        $crate::on_one_store!(postgres, postgres, 1, $($case),+);
        $crate::on_one_store!(sparse_sqlite, sqlite, $crate::fixtures::SPARSE, $($case),+);
        $crate::on_one_store!(sparse_postgres, postgres, $crate::fixtures::SPARSE, $($case),+);
    };
}

macro_rules! on_one_store {
    ($module:ident, $open:ident, $spacing:expr, $($case:ident),+) => {
        mod $module {
            $(#[tokio::test]
            async fn $case() {
                $crate::fixtures::SPACING.set($spacing);
                let (store, _place) = $crate::fixtures::$open().await;
                super::$case(store).await;
            })+
        }
    };
}

use {on_every_store, on_one_store};
