//! Turns what a script has put out into the events of one write.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::{Builder, Uuid};

use super::{Declaration, Input, Output, Projection, ROOT};
use crate::{
    ContentType, Event, EventId, EventRef, EventType, Expected, NewEvent, Position, Revision, StreamName,
    json,
};

/// The type of an event whose data is the name of a stream.
pub const STREAM_LINK: &str = "$@";
/// The type of an event whose data is a partition's result.
pub const RESULT: &str = "Result";
/// Each emitted event carries its *amplification*: that of its cause, times the number of events that the cause led
/// to, and times two at least. So whatever projections feed each other, one event has a bounded number of descendants.
pub const AMPLIFICATION_MAX: u64 = 1 << 16;
/// A longer correlation id is not passed on. Its copies count in no limit, and could make an event too large.
const CORRELATION_BYTES_MAX: usize = 4 << 10;

type ByStream<T> = Vec<(StreamName, T)>;

/// What an event's metadata says of its origin. A value of another type than expected counts as absent.
#[derive(Default, Deserialize)]
pub(super) struct Lineage {
    #[serde(rename = "$v")]
    version: Option<serde_json::Value>,
    #[serde(rename = "$amplification")]
    amplification: Option<serde_json::Value>,
    /// Not parsed: a script sets it, and could otherwise nest it so deeply that the amplification is lost.
    #[serde(rename = "$correlationId")]
    correlation: Option<Box<RawValue>>,
}

impl Lineage {
    pub fn of(event: &Event) -> Self {
        json::parse(&event.metadata).unwrap_or_default()
    }

    /// The id of the projection that emitted the event.
    pub fn projection(&self) -> Option<u64> {
        self.version.as_ref()?.as_str()?.split(':').next()?.parse().ok()
    }

    fn amplification(&self) -> u64 {
        self.amplification.as_ref().and_then(serde_json::Value::as_u64).unwrap_or(1).max(1)
    }
}

/// An event that lacks only its id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Emitted {
    pub cause: Position,
    pub stream: StreamName,
    pub event_type: EventType,
    pub data: Bytes,
    pub metadata: Bytes,
    /// A stream that gets a link to it.
    pub linked_from: Option<StreamName>,
}

/// What must be looked up before a write can be made.
#[derive(Debug, Default)]
pub struct OutputFacts {
    /// Those of the output's streams that the projection has never written.
    pub new_streams: BTreeSet<StreamName>,
    /// The last revision of each stream whose events get links.
    pub last_revisions: BTreeMap<StreamName, Option<Revision>>,
}

impl Projection {
    pub(super) fn own_stream(&self, suffix: &str) -> String {
        format!("$projections-{}-{suffix}", self.name)
    }

    /// The events for all that one input has caused, or why there can be none.
    pub(super) fn emit(
        &self,
        declaration: &Declaration,
        input: &Input,
        is_new_partition: bool,
        outputs: &[(usize, Output)],
    ) -> Result<Vec<Emitted>, String> {
        let partition = input.partition.as_deref().unwrap_or(ROOT);
        let announces_partition = is_new_partition && declaration.writes_results && partition != ROOT;
        if outputs.is_empty() && !announces_partition {
            return Ok(Vec::new());
        }
        let lineage = Lineage::of(&input.event);
        let inherited = input.link.iter().map(|link| Lineage::of(link).amplification());
        let inherited = inherited.fold(lineage.amplification(), u64::max);
        // Nothing that a system projection writes can reach it again.
        let factor = if self.system().is_some() { 1 } else { outputs.len().max(2) as u64 };
        let amplification = inherited.saturating_mul(factor);
        if factor > 1 && amplification > AMPLIFICATION_MAX {
            return Err("it emits for an event that projections have multiplied too often: \
                        it may be feeding on its own output"
                .into());
        }
        let emitted = |stream: &str, event_type: &str, data: &str, own: Option<&str>| {
            Ok::<_, String>(Emitted {
                cause: input.position(),
                stream: StreamName::new(stream).map_err(|error| error.to_string())?,
                event_type: EventType::new(event_type).map_err(|error| error.to_string())?,
                data: data.to_owned().into(),
                metadata: self.metadata(input, &lineage, amplification, own).map_err(|error| {
                    format!("the metadata of an emitted event is not a JSON object: {error}")
                })?,
                linked_from: None,
            })
        };
        let mut events = Vec::new();
        if announces_partition {
            events.push(emitted(&self.own_stream("partitions"), "$partition", partition, None)?);
        }
        for (_, output) in outputs {
            events.push(match output {
                Output::Event { .. } if !self.may_emit => {
                    return Err("'emit' is not allowed by the projection/configuration/mode: \
                                update the projection with emit enabled"
                        .into());
                }
                Output::Event { stream, event_type, data, metadata } => {
                    emitted(stream, event_type, data, metadata.as_deref())?
                }
                Output::Result(result) => {
                    let all = declaration.result_stream.clone().unwrap_or_else(|| self.own_stream("result"));
                    let event_type = if result.is_some() { RESULT } else { "ResultRemoved" };
                    let data = result.as_deref().unwrap_or_default();
                    if partition == ROOT {
                        emitted(&all, event_type, data, None)?
                    } else {
                        let own = match &declaration.partition_result_stream {
                            Some(pattern) => pattern.replace("{0}", partition),
                            None => self.own_stream(&format!("{partition}-result")),
                        };
                        let linked_from = Some(StreamName::new(&all).map_err(|error| error.to_string())?);
                        Emitted { linked_from, ..emitted(&own, event_type, data, None)? }
                    }
                }
            });
        }
        Ok(events)
    }

    /// The script's keys cannot replace those that say where the event came from.
    fn metadata(
        &self,
        input: &Input,
        cause: &Lineage,
        amplification: u64,
        own: Option<&str>,
    ) -> serde_json::Result<Bytes> {
        use serde_json::value::to_raw_value as raw;
        let mut keys: BTreeMap<String, Box<RawValue>> = serde_json::from_str(own.unwrap_or("{}"))?;
        let epoch = self.epoch.map_or(-1, u64::cast_signed);
        keys.insert("$v".into(), raw(&format!("{}:{epoch}:{}:4", self.id, self.version))?);
        keys.insert("$c".into(), raw(&input.position())?);
        keys.insert("$p".into(), raw(&input.position())?);
        keys.insert("$causedBy".into(), raw(&input.event.id.to_string())?);
        keys.insert("$amplification".into(), raw(&amplification)?);
        if let Some(id) = cause.correlation.as_ref().filter(|id| id.get().len() <= CORRELATION_BYTES_MAX) {
            keys.entry("$correlationId".into()).or_insert_with(|| id.clone());
        }
        Ok(serde_json::to_vec(&keys)?.into())
    }

    /// The checks and the events of the write. Their ids follow from `seed`, which must be random: an id that is in the
    /// log would make the write pass for a retry.
    pub(super) fn events(
        &self,
        emitted: &[Emitted],
        facts: &OutputFacts,
        seed: Uuid,
    ) -> (ByStream<Expected>, ByStream<NewEvent>) {
        let checks = facts
            .last_revisions
            .iter()
            .map(|(stream, last)| (stream.clone(), last.map_or(Expected::NoStream, Expected::Revision)));
        let mut last_revisions = facts.last_revisions.clone();
        let mut events = Vec::new();
        let mut push = |stream: &StreamName, event_type: &EventType, data: Bytes, metadata: &Bytes| {
            let id = seed.as_u128().wrapping_add(events.len() as u128).to_be_bytes();
            let is_json = !data.is_empty() && !BINARY_TYPES.contains(&event_type.as_str());
            let event = NewEvent {
                id: EventId(Builder::from_random_bytes(id).into_uuid()),
                event_type: event_type.clone(),
                content_type: if is_json { ContentType::Json } else { ContentType::Binary },
                data,
                metadata: metadata.clone(),
                origin: None,
            };
            events.push((stream.clone(), event));
            let last = last_revisions.get_mut(stream)?;
            Some(*last.insert(last.map_or(Revision::ZERO, Revision::next)))
        };
        let mut tracked = HashSet::new();
        for Emitted { stream, event_type, data, metadata, linked_from, .. } in emitted {
            let revision = push(stream, event_type, data.clone(), metadata);
            if let Some((from, revision)) = linked_from.as_ref().zip(revision) {
                let target = EventRef { stream: stream.clone(), revision };
                push(from, &EventType::link(), target.to_string().into(), metadata);
            }
            if let Some(list) = self.tracking_stream()
                && !self.owns(stream)
                && facts.new_streams.contains(stream)
                && tracked.insert(stream)
            {
                let event_type = EventType::new(STREAM_TRACKED).expect("a valid name");
                push(&list, &event_type, stream.to_string().into(), metadata);
            }
        }
        (checks.collect(), events)
    }

    pub(super) fn tracking_stream(&self) -> Option<StreamName> {
        self.tracks_streams.then(|| StreamName::new(&self.own_stream("emittedstreams")).ok())?
    }

    /// Whether the stream is named after the projection, as those of its results are.
    pub(super) fn owns(&self, stream: &StreamName) -> bool {
        stream.as_str().starts_with(&self.own_stream(""))
    }
}

const STREAM_TRACKED: &str = "$StreamTracked";
const BINARY_TYPES: [&str; 4] = [EventType::LINK, STREAM_LINK, STREAM_TRACKED, "$partition"];
