//! A group's info. Clients build their updates from it, so every setting must come back as it was sent.

use leat_domain::group::{ConsumerStatus, GroupError, GroupId, GroupStatus, Settings};
use leat_domain::{LOG_NAME, Offset, Start};
use leat_wire::event_store::client::persistent_subscriptions::SubscriptionInfo;
use leat_wire::event_store::client::persistent_subscriptions::subscription_info::{
    ConnectionInfo, Measurement,
};

use super::strategy;

fn int32(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// Formats an offset. Clients choose their parser by the group's address: `C:…/P:…` for `$all`, and a plain number for
/// anything else, even an index.
fn place(id: &GroupId, offset: i64) -> String {
    if id.address() == LOG_NAME { format!("C:{offset}/P:{offset}") } else { offset.to_string() }
}

pub fn describe(id: &GroupId, state: &GroupStatus) -> SubscriptionInfo {
    let place_of =
        |offset: Option<Offset>| offset.map(|offset| place(id, offset.signed())).unwrap_or_default();
    SubscriptionInfo {
        status: status(state),
        connections: state.consumers.iter().map(connection).collect(),
        average_per_second: int32(state.throughput.per_second),
        total_items: state.throughput.total.cast_signed(),
        count_since_last_measurement: state.throughput.recent.cast_signed(),
        last_checkpointed_event_position: place_of(state.checkpoint),
        last_known_event_position: place_of(state.last_offset),
        read_buffer_count: int32(state.buffered),
        retry_buffer_count: int32(state.retrying),
        total_in_flight_messages: int32(state.in_flight),
        outstanding_messages_count: int32(state.in_flight),
        parked_message_count: state.parked.cast_signed(),
        ..with_settings(id, state.definition.start, &state.definition.settings)
    }
}

/// Clients parse the settings of every group in a list, so a damaged group is shown with the default settings.
pub fn describe_failed(id: &GroupId, error: &GroupError) -> SubscriptionInfo {
    SubscriptionInfo {
        status: format!("NotReady: {error}"),
        ..with_settings(id, Start::End, &Settings::default())
    }
}

fn with_settings(id: &GroupId, start: Start, settings: &Settings) -> SubscriptionInfo {
    let start = match start {
        Start::At(offset) => offset.signed(),
        Start::End => -1,
    };
    SubscriptionInfo {
        event_source: id.address().to_owned(),
        group_name: id.name().to_owned(),
        start_from: place(id, start),
        named_consumer_strategy: strategy::reported_name(settings.strategy).to_owned(),
        resolve_link_tos: settings.resolve_links,
        message_timeout_milliseconds: int32(settings.ack_timeout.as_millis()),
        max_retry_count: int32(settings.max_retries),
        max_subscriber_count: int32(settings.max_consumers),
        extra_statistics: settings.tuning.extra_statistics,
        live_buffer_size: int32(settings.tuning.live_buffer_size),
        buffer_size: int32(settings.tuning.history_buffer_size),
        read_batch_size: int32(settings.tuning.read_batch_size),
        check_point_after_milliseconds: int32(settings.tuning.checkpoint_after.as_millis()),
        min_check_point_count: int32(settings.tuning.min_checkpoint_count),
        max_check_point_count: int32(settings.tuning.max_checkpoint_count),
        ..SubscriptionInfo::default()
    }
}

/// KurrentDB's flags, and then what holds the group up, if anything does.
fn status(state: &GroupStatus) -> String {
    let flags = [
        (!state.is_live, "Behind"),
        (state.progress.parked.is_replaying(), "ReplayingParkedMessages"),
        (state.is_live, "Live"),
    ];
    let flags =
        flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect::<Vec<_>>().join(", ");
    match (&state.trouble, state.stall, state.held_streams) {
        (Some(trouble), ..) => format!("{flags}: {trouble}"),
        (None, Some(stall), _) => format!("{flags}: {stall}"),
        (None, None, 0) => flags,
        (None, None, held) => format!("{flags}: streams held behind a parked event: {held}"),
    }
}

fn connection(consumer: &ConsumerStatus) -> ConnectionInfo {
    let ConsumerStatus { name, user, load, throughput, handling_millis } = consumer;
    ConnectionInfo {
        observed_measurements: measurements(handling_millis.clone()),
        username: user.as_ref().map_or("anonymous", |user| user.as_str()).to_owned(),
        connection_name: name.as_deref().unwrap_or("<unknown>").to_owned(),
        average_items_per_second: int32(throughput.per_second),
        total_items: throughput.total.cast_signed(),
        count_since_last_measurement: throughput.recent.cast_signed(),
        available_slots: int32(load.window - load.in_flight),
        in_flight_messages: int32(load.in_flight),
        ..ConnectionInfo::default()
    }
}

/// KurrentDB's keys, each with the share of the times that lie below its value, in thousandths.
const QUANTILES: [(&str, usize); 13] = [
    ("Median", 500),
    ("Fastest", 0),
    ("Quintile 1", 0),
    ("Quintile 2", 200),
    ("Quintile 3", 400),
    ("Quintile 4", 600),
    ("Quintile 5", 800),
    ("90%", 900),
    ("95%", 950),
    ("99%", 990),
    ("99.5%", 995),
    ("99.9%", 999),
    ("Highest", 1_000),
];

fn measurements(mut millis: Vec<u32>) -> Vec<Measurement> {
    let Some(last) = millis.len().checked_sub(1) else { return Vec::new() };
    millis.sort_unstable();
    let mean = millis.iter().copied().map(i64::from).sum::<i64>() / millis.len() as i64;
    let quantiles =
        QUANTILES.map(|(key, share)| (key, millis[last.min(millis.len() * share / 1_000)].into()));
    let all = [("Mean", mean)].into_iter().chain(quantiles);
    all.map(|(key, value)| Measurement { key: key.to_owned(), value }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measurements_are_quantiles_of_the_times() {
        assert_eq!(measurements(Vec::new()), []);
        let values = |millis| Vec::from_iter(measurements(millis).into_iter().map(|measured| measured.value));
        assert_eq!(values(vec![7]), [7; 14]);
        assert_eq!(values((0..100).rev().collect()), [49, 50, 0, 0, 20, 40, 60, 80, 90, 95, 99, 99, 99, 99]);
    }
}
