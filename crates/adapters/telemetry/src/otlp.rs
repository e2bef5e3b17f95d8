//! The OTLP exporters that the standard `OTEL_*` variables ask for. The SDK reads most of them; here
//! are those that it leaves to the application.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::{Key, KeyValue};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{
    MetricExporter, OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use rustls::crypto::CryptoProvider;
use tokio::runtime::Handle;
use uuid::Uuid;

pub struct Exporters {
    pub spans: Option<SpanExporter>,
    pub metrics: Option<MetricExporter>,
}

/// The builders of the two exporters are alike, but share no trait.
macro_rules! exporter {
    ($kind:ty, $signal:expr) => {
        match $signal {
            signal if !signal.is_exported() => None,
            signal if signal.is_grpc() => {
                let mut builder = <$kind>::builder().with_tonic();
                if signal.may_need_tls() {
                    builder = builder.with_tls_config(ClientTlsConfig::new().with_native_roots());
                }
                Some(builder.build())
            }
            signal => Some(<$kind>::builder().with_http().with_http_client(signal.http_client()?).build()),
        }
        .transpose()
    };
}

impl Exporters {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            spans: exporter!(SpanExporter, Signal("TRACES")).context("cannot export traces")?,
            metrics: exporter!(MetricExporter, Signal("METRICS")).context("cannot export metrics")?,
        })
    }
}

/// Leat's default attributes, which `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` override.
pub fn resource() -> Resource {
    let given = Resource::builder().build();
    let lacks = |key: &Key| given.get(key).is_none_or(|value| value.as_str().starts_with("unknown_service"));
    let defaults = [
        KeyValue::new("service.name", "leat"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        // Without it, a collector would take the metrics of several nodes for one series.
        KeyValue::new("service.instance.id", Uuid::new_v4().to_string()),
    ];
    Resource::builder().with_attributes(defaults.into_iter().filter(|default| lacks(&default.key))).build()
}

/// `TRACES` or `METRICS`, as spelt in the names of the variables.
#[derive(Clone, Copy)]
struct Signal(&'static str);

impl Signal {
    /// Unlike the specification's default, nothing is sent unless some variable asks for it.
    fn is_exported(self) -> bool {
        if variable("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled == "true") {
            return false;
        }
        match variable(&format!("OTEL_{}_EXPORTER", self.0)) {
            Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
            None => self.setting("ENDPOINT").is_some(),
        }
    }

    fn is_grpc(self) -> bool {
        self.setting("PROTOCOL").is_some_and(|protocol| protocol == "grpc")
    }

    /// TLS is set up only if needed, since a machine that exports in plaintext may have no root certificates.
    fn may_need_tls(self) -> bool {
        self.setting("ENDPOINT").is_some_and(|endpoint| !endpoint.starts_with("http://"))
            && self.setting("INSECURE").is_none_or(|insecure| insecure != "true" || self.is_https())
    }

    fn is_https(self) -> bool {
        self.setting("ENDPOINT").is_some_and(|endpoint| endpoint.starts_with("https://"))
    }

    fn http_client(self) -> Result<OnRuntime> {
        let millis = self.setting("TIMEOUT").and_then(|millis| millis.parse().ok());
        let timeout = millis.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        let client: Arc<dyn HttpClient> = if self.is_https() {
            let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
            let secure = HttpsConnectorBuilder::new()
                .with_provider_and_native_roots(provider.clone())
                .context("cannot verify the OTLP endpoint")?;
            Arc::new(HyperClient::new(secure.https_only().enable_http1().build(), timeout, None))
        } else {
            Arc::new(HyperClient::with_default_connector(timeout, None))
        };
        Ok(OnRuntime { client, runtime: Handle::current() })
    }

    fn setting(self, name: &str) -> Option<String> {
        variable(&format!("OTEL_EXPORTER_OTLP_{}_{name}", self.0))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }
}

/// The specification has an empty variable count as unset, and its keywords ignore case.
fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// Sends each request on the Tokio runtime: the SDK exports from threads of its own, where hyper cannot run.
#[derive(Debug)]
struct OnRuntime {
    client: Arc<dyn HttpClient>,
    runtime: Handle,
}

#[async_trait]
impl HttpClient for OnRuntime {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.client.clone();
        self.runtime.spawn(async move { client.send_bytes(request).await }).await?
    }
}
