use async_trait::async_trait;

use crate::Caller;

/// What `GET /metrics` answers.
#[async_trait]
pub trait MetricsPage: Send + Sync + 'static {
    /// In Prometheus's text format. It takes a few seconds at most, also while the database is silent.
    /// It has only the names that the caller may see.
    async fn render(&self, caller: Caller) -> Result<String, String>;
}

/// The database connections that a store keeps for one kind of work.
#[derive(Clone, Copy, Debug)]
pub struct PoolUse {
    pub work: &'static str,
    pub used: usize,
    pub max: usize,
}
