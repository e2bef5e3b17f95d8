//! Create and Update requests. They have much the same fields, but share no protobuf types.

use std::time::Duration;

use leat_app::NewGroup;
use leat_domain::group::{GroupId, Patch, Settings, Tuning};
use leat_domain::{FilterField, LOG_NAME, Offset, Start};
use leat_wire::event_store::client::persistent_subscriptions::{create_req, update_req};
use tonic::Status;

use super::{errors, group_id, strategy};
use crate::kurrent::convert::parse_name;
use crate::kurrent::source::{parse_filter, parse_named};
use crate::status::required;

const TICKS_PER_MILLISECOND: i64 = 10_000;
/// KurrentDB checks timeouts only once a second, so its users get away with timeouts shorter than the 200 ms for which
/// the Python client holds acks back. Clients also send 0. Both are accepted, and act as this minimum.
const ACK_TIMEOUT_FLOOR: Duration = Settings::ACK_TIMEOUT_MIN;

/// Clients write "the end" as -1, in an unsigned field.
fn start_at(offset: u64) -> Start {
    if offset > Offset::MAX.0 { Start::End } else { Start::At(Offset(offset)) }
}

fn count(what: &str, count: i32) -> Result<u32, String> {
    u32::try_from(count).map_err(|_| format!("the {what} is negative"))
}

fn duration(what: &str, milliseconds: i64) -> Result<Duration, String> {
    u64::try_from(milliseconds).map(Duration::from_millis).map_err(|_| format!("the {what} is negative"))
}

/// Declares a function that reads what both requests have: the group, its start and its settings.
macro_rules! common_part {
    ($function:ident, $request:ident) => {
        fn $function(options: &$request::Options) -> Result<(GroupId, Start, Patch), Status> {
            use $request::all_options::AllOption;
            use $request::options::StreamOption;
            use $request::settings::{CheckpointAfter, MessageTimeout};
            use $request::stream_options::RevisionOption;

            let wire = required(options.settings.as_ref(), "settings")?;
            let (stream, start) = match &options.stream_option {
                None => (Some(parse_name(options.stream_identifier.as_ref())?), start_at(wire.revision)),
                Some(StreamOption::Stream(on)) => {
                    let start = match required(on.revision_option.as_ref(), "start")? {
                        RevisionOption::Revision(revision) => start_at(*revision),
                        RevisionOption::Start(_) => Start::BEGINNING,
                        RevisionOption::End(_) => Start::End,
                    };
                    (Some(parse_name(on.stream_identifier.as_ref())?), start)
                }
                Some(StreamOption::All(on)) => match required(on.all_option.as_ref(), "start")? {
                    AllOption::Position(position) => (None, start_at(position.commit_position)),
                    AllOption::Start(_) => (None, Start::BEGINNING),
                    AllOption::End(_) => (None, Start::End),
                },
            };
            let id = group_id(stream.unwrap_or(LOG_NAME), &options.group_name)?;
            if stream == Some(LOG_NAME) {
                return Err(errors::failed(
                    LOG_NAME,
                    id.name(),
                    "$all is no stream; use the client's call for $all",
                ));
            }

            let ack_timeout = wire.message_timeout.map_or(0, |timeout| match timeout {
                MessageTimeout::MessageTimeoutTicks(ticks) => ticks / TICKS_PER_MILLISECOND,
                MessageTimeout::MessageTimeoutMs(milliseconds) => milliseconds.into(),
            });
            let checkpoint_after = wire.checkpoint_after.map_or(0, |after| match after {
                CheckpointAfter::CheckpointAfterTicks(ticks) => ticks / TICKS_PER_MILLISECOND,
                CheckpointAfter::CheckpointAfterMs(milliseconds) => milliseconds.into(),
            });
            let patch = || -> Result<Patch, String> {
                let name = match $request::ConsumerStrategy::try_from(wire.named_consumer_strategy) {
                    Ok(known) => known.as_str_name().to_owned(),
                    Err(_) => wire.named_consumer_strategy.to_string(),
                };
                let tuning = Tuning {
                    extra_statistics: wire.extra_statistics,
                    checkpoint_after: duration("checkpoint interval", checkpoint_after)?,
                    min_checkpoint_count: count("minimum checkpoint count", wire.min_checkpoint_count)?,
                    max_checkpoint_count: count("maximum checkpoint count", wire.max_checkpoint_count)?,
                    live_buffer_size: count("live buffer size", wire.live_buffer_size)?,
                    history_buffer_size: count("history buffer size", wire.history_buffer_size)?,
                    read_batch_size: count("read batch size", wire.read_batch_size)?,
                };
                if tuning.read_batch_size >= tuning.history_buffer_size {
                    return Err("the read batch size must be less than the history buffer size".into());
                }
                // The protocol has no fields for backoff or `hold_on_park`, so an update leaves them as they are.
                Ok(Patch {
                    strategy: Some(strategy::parse(&name)?.0),
                    resolve_links: Some(wire.resolve_links),
                    ack_timeout: Some(duration("message timeout", ack_timeout)?),
                    ack_timeout_floor: ACK_TIMEOUT_FLOOR,
                    max_retries: Some(count("maximum retry count", wire.max_retry_count)?),
                    max_consumers: Some(count("maximum subscriber count", wire.max_subscriber_count)?),
                    backoff: None,
                    hold_on_park: None,
                    tuning: Some(tuning),
                })
            };
            let patch = patch().map_err(|reason| errors::failed(id.address(), id.name(), &reason))?;
            Ok((id, start, patch))
        }
    };
}

common_part!(common_to_create, create_req);
common_part!(common_to_update, update_req);

/// The position at which a new group on `$all` starts, if it is given as one.
pub fn start_position(options: &mut create_req::Options) -> Option<&mut create_req::Position> {
    let Some(create_req::options::StreamOption::All(all)) = &mut options.stream_option else { return None };
    let Some(create_req::all_options::AllOption::Position(start)) = &mut all.all_option else { return None };
    Some(start)
}

pub fn creation(options: create_req::Options) -> Result<(GroupId, NewGroup), Status> {
    use create_req::all_options::FilterOption;
    use create_req::all_options::filter_options::Filter;
    use create_req::options::StreamOption;

    let (id, start, mut patch) = common_to_create(&options)?;
    if let Some(name) = options.settings.map(|wire| wire.consumer_strategy).filter(|name| !name.is_empty()) {
        let (strategy, hold_on_park) =
            strategy::parse(&name).map_err(|reason| errors::failed(id.address(), id.name(), &reason))?;
        patch = Patch { strategy: Some(strategy), hold_on_park, ..patch };
    }
    let settings = patch.applied_to(&Settings::default());
    let refuse = |error| errors::of_definition(id.address(), id.name(), error);
    let source = match options.stream_option {
        Some(StreamOption::All(create_req::AllOptions {
            filter_option: Some(FilterOption::Filter(on)),
            ..
        })) => {
            let (field, expression) = match required(on.filter, "filter expression")? {
                Filter::StreamIdentifier(expression) => (FilterField::Stream, expression),
                Filter::EventType(expression) => (FilterField::EventType, expression),
            };
            parse_filter(field, expression.regex, expression.prefix, refuse)?
        }
        _ => parse_named(id.address()).map_err(refuse)?,
    };
    Ok((id, NewGroup { source, start, settings }))
}

pub fn update(options: &update_req::Options) -> Result<(GroupId, Start, Patch), Status> {
    common_to_update(options)
}
