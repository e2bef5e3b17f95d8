//! One suite that holds every store to the contracts of the ports. Internal, and all of it is tests.
#![cfg(test)]

mod envelopes;
mod fixtures;
mod groups;
mod indexes;
mod log;
mod model;
mod opening;
mod roles;
mod scavenge;
mod times;

/// Runs each case, an `async fn(store: Arc<impl Store>)`, on a fresh store of every kind. A case that is
/// not listed is dead code, which the lints refuse.
macro_rules! on_every_store {
    ($($case:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $case() {
                let (store, _folder) = $crate::fixtures::sqlite().await;
                super::$case(store).await;
            })+
        }

        mod postgres {
            $(#[tokio::test]
            async fn $case() {
                let (store, _database) = $crate::fixtures::postgres().await;
                super::$case(store).await;
            })+
        }
    };
}

use on_every_store;
