//! What the tests stand on: servers, stores, clients and a faulty network.
//!
//! ```ignore
//! on_both_stores!(an_append_survives_a_kill);
//!
//! async fn an_append_survives_a_kill(store: &Store) {
//!     let mut server = Server::start(store).await;
//!     append(&server.client(), "order-1", 1).await;
//!     server.restart().await;
//!     assert_eq!(labels(&read_stream(&server.client(), "order-1").await), ["0@order-1"]);
//! }
//! ```

pub mod client;
mod proxy;
pub mod raw;
mod server;
mod store;

use std::time::Duration;

use tokio::time::{sleep, timeout};

pub use self::proxy::Proxy;
pub use self::server::{Server, leat};
pub use self::store::Store;

/// Far beyond what any test takes, so that only a hang reaches it.
const TEST_DEADLINE: Duration = Duration::from_secs(180);
const CONDITION_DEADLINE: Duration = Duration::from_secs(60);

/// Makes the tests `NAME::sqlite` and `NAME::postgres` of each `async fn NAME(store: &Store)`.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::harness::{Store, run};

            #[test]
            fn sqlite() {
                run(async { super::$name(&Store::sqlite()).await });
            }

            #[test]
            fn postgres() {
                run(async { super::$name(&Store::postgres().await).await });
            }
        }
    )+};
}
pub(crate) use on_both_stores;

/// Runs a test's body under the deadline. Tasks that it spawns go on while it blocks, and end with it.
pub fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { timeout(TEST_DEADLINE, test).await.expect("the test hung") });
}

/// Waits until `condition` holds. `what` completes the failure's message, "waited in vain until …".
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(CONDITION_DEADLINE, poll).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}
