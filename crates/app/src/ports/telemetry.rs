use async_trait::async_trait;

/// What `GET /metrics` answers.
#[async_trait]
pub trait MetricsPage: Send + Sync + 'static {
    /// In Prometheus's text format. It takes a few seconds at most, also while the database is silent.
    async fn render(&self) -> Result<String, String>;
}

/// The database connections that a store keeps for one kind of work.
#[derive(Clone, Copy, Debug)]
pub struct PoolUse {
    pub work: &'static str,
    pub used: usize,
    pub max: usize,
}
