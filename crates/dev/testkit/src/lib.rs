//! Throwaway servers and databases for tests. Knows nothing of Leat itself.

mod cluster;
#[cfg(feature = "database")]
mod database;
mod pooler;
mod ports;
mod process;
mod programs;

pub use cluster::Cluster;
#[cfg(feature = "database")]
pub use database::Database;
pub use pooler::Pooler;
pub use ports::free_port;
pub use process::Process;
pub use programs::{Programs, find_or_install};

/// Names the server on which tests make their databases. Its user must be allowed to create them.
pub const POSTGRES_URL_VARIABLE: &str = "LEAT_TEST_POSTGRES_URL";
