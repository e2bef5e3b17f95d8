//! The metrics in Prometheus's text format.

use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::MetricsPage;
use prometheus::{Registry, TextEncoder};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

/// Scrapes take turns, so that a crowd of them holds one thread.
pub struct Page(Arc<Mutex<Registry>>);

impl Page {
    pub fn new(registry: Registry) -> Self {
        Self(Arc::new(Mutex::new(registry)))
    }
}

#[async_trait]
impl MetricsPage for Page {
    async fn render(&self) -> Result<String, String> {
        let registry = self.0.clone().lock_owned().await;
        let encoded = spawn_blocking(move || TextEncoder::new().encode_to_string(&registry.gather())).await;
        encoded.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}
