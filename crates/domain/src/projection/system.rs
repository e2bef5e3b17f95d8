//! KurrentDB's five system projections. Their queries are settings, and no script runs for them.

use serde::Deserialize;
use serde_json::Value;

use super::{Declaration, Job, Outcome, Output, Projection, ProjectionError, Query, STREAM_LINK, Switch};
use crate::{Event, EventType, LOG_NAME, Position, Revision, StreamName, json};

const STREAMS: &str = "$streams";
const CATEGORY_PREFIX: &str = "$category-";
const CORRELATION_PREFIX: &str = "$bc-";
const FIRST_DASH: &str = "first\r\n-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemProjection {
    Streams,
    StreamByCategory,
    ByCategory,
    ByEventType,
    ByCorrelationId,
}

impl StreamName {
    /// Whether only a system projection may write it.
    pub fn holds_system_links(&self) -> bool {
        let name = self.as_str();
        name == STREAMS || name.starts_with(CATEGORY_PREFIX) || name.starts_with(CORRELATION_PREFIX)
    }
}

impl SystemProjection {
    pub const ALL: [Self; 5] =
        [Self::Streams, Self::StreamByCategory, Self::ByCategory, Self::ByEventType, Self::ByCorrelationId];

    pub fn name(self) -> &'static str {
        match self {
            Self::Streams => STREAMS,
            Self::StreamByCategory => "$stream_by_category",
            Self::ByCategory => "$by_category",
            Self::ByEventType => "$by_event_type",
            Self::ByCorrelationId => "$by_correlation_id",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|system| system.name() == name)
    }

    pub(super) fn is_computed(self) -> bool {
        matches!(self, Self::ByCategory | Self::ByEventType)
    }

    /// As it is until a command changes it. One that stores links is stopped, since those cost writes.
    pub fn initial(self) -> Projection {
        let text = match self {
            Self::Streams | Self::ByEventType => "",
            Self::StreamByCategory | Self::ByCategory => FIRST_DASH,
            Self::ByCorrelationId => r#"{"correlationIdProperty":"$correlationId"}"#,
        };
        let query = self.query(text).expect("the default is valid");
        let switch = if self.is_computed() { Switch::Enabled } else { Switch::Disabled };
        // Above the ids of all other projections, imported ones too.
        let id = Position::LIMIT.0 + self as u64;
        Projection { may_emit: true, switch, ..Projection::continuous(self.name(), id, query) }
    }

    pub fn query(self, text: &str) -> Result<Query, ProjectionError> {
        let (is_valid, rule) = match self {
            Self::Streams | Self::ByEventType => (text.trim().is_empty(), "must be empty"),
            Self::ByCategory => (
                split_rule(text) == split_rule(FIRST_DASH),
                "must be `first` and `-`, on two lines: Leat's categories always end at the first dash",
            ),
            Self::StreamByCategory => {
                (split_rule(text).is_some(), "must be `first` or `last` and one character, on two lines")
            }
            Self::ByCorrelationId => (
                correlation_property(text).is_some(),
                r#"must be like {"correlationIdProperty":"$correlationId"}"#,
            ),
        };
        if !is_valid {
            return Err(ProjectionError::Invalid(format!("the query of {} {rule}", self.name())));
        }
        let declared =
            Declaration { sources: vec![LOG_NAME.into()], includes_links: true, ..Declaration::default() };
        Ok(Query { text: text.to_owned(), declared: Ok(declared), author: None })
    }

    /// Does what a script would.
    pub fn handle(self, job: &Job) -> Outcome {
        let (rule, property) = (split_rule(&job.query), correlation_property(&job.query));
        let output = |event: &Event| {
            let is_first = event.revision == Revision::ZERO;
            let link = |stream| (stream, EventType::LINK, event.reference().to_string());
            let (stream, event_type, data) = match self {
                Self::Streams if is_first => link(STREAMS.to_owned()),
                Self::StreamByCategory if is_first => {
                    let (name, (is_last, separator)) = (event.stream.as_str(), rule?);
                    let (category, _) =
                        if is_last { name.rsplit_once(separator) } else { name.split_once(separator) }?;
                    (format!("{CATEGORY_PREFIX}{category}"), STREAM_LINK, name.to_owned())
                }
                Self::ByCorrelationId => {
                    let metadata: Value = json::parse(&event.metadata).ok()?;
                    let stream = match metadata.get(property.as_ref()?)? {
                        Value::String(id) => format!("{CORRELATION_PREFIX}{id}"),
                        Value::Number(id) => format!("{CORRELATION_PREFIX}{id}"),
                        _ => return None,
                    };
                    // A link to a link would not resolve to the event.
                    (
                        stream,
                        EventType::LINK,
                        event.link_target().unwrap_or_else(|| event.reference()).to_string(),
                    )
                }
                _ => return None,
            };
            // No client's event may stop a system projection.
            StreamName::new(&stream).ok()?;
            Some(Output::Event { stream, event_type: event_type.to_owned(), data, metadata: None })
        };
        let outputs =
            job.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, output(&input.event)?)));
        Outcome { count: job.inputs.len(), outputs: outputs.collect(), ..Outcome::default() }
    }
}

/// Whether a category ends at the last separator, and the separator.
fn split_rule(text: &str) -> Option<(bool, char)> {
    let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').split_whitespace());
    let (is_last, separator) = match lines[..] {
        [separator] | ["last", separator] => (true, separator),
        ["first", separator] => (false, separator),
        _ => return None,
    };
    Some((is_last, separator.parse().ok()?))
}

fn correlation_property(text: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Settings {
        correlation_id_property: String,
    }

    json::parse(text.as_bytes()).ok().map(|settings: Settings| settings.correlation_id_property)
}
