//! The log on stderr.

use std::fmt::{self, Debug, Write};
use std::io::{IsTerminal, stderr};
use std::str::FromStr;

use anyhow::bail;
use tracing::Subscriber;
use tracing::field::Field;
use tracing::subscriber::with_default;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer, registry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        match name {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => bail!("it must be text or json"),
        }
    }
}

impl LogFormat {
    /// Says why the process ends, also if the log was never started.
    pub fn report_fatal(self, error: &anyhow::Error) {
        match self {
            Self::Text => eprintln!("leat: {error:#}"),
            Self::Json => with_default(registry().with(layer(self)), || tracing::error!("{error:#}")),
        }
    }
}

pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(format: LogFormat) -> impl Layer<S> {
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
    let lines = match format {
        LogFormat::Text => {
            lines.with_ansi(stderr().is_terminal()).fmt_fields(debug_fn(field).delimited(" ")).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let directives = std::env::var("LEAT_LOG").unwrap_or_else(|_| "info,opentelemetry=warn".into());
    lines.with_filter(
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse_lossy(directives),
    )
}

/// Escapes control characters. Many errors quote names that users chose, which must not forge a log line or control a
/// terminal.
fn field(line: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|c| match c.is_control() {
        true => write!(line, "{}", c.escape_default()),
        false => Write::write_char(line, c),
    })
}
