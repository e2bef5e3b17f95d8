//! Takes over KurrentDB's projections, with the states and the position of their last checkpoints.
//!
//! KurrentDB writes output ahead of its checkpoint. So a projection handles the events after that again, and emits
//! nothing up to the last event for which it had output.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use leat_app::ports::ImportError;
use leat_domain::access::LoginName;
use leat_domain::import::{ForeignEvent, Mark, Notes, Topic};
use leat_domain::projection::{
    Mode, PROJECTIONS_MAX, Partition, Projection, Query, ROOT, SHARED, Switch, change, check_query,
};
use leat_domain::{Position, StateChange, json};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Result;
use crate::connection::Connection;
use crate::reads::Record;

const PREFIX: &str = "$projections-";
const CHECKPOINT_SUFFIX: &str = "-checkpoint";
/// The stream whose revisions are the projections' ids, without the prefix.
const REGISTRY: &str = "$all";
const STATES_IN_PAGE: usize = 500;

const UNFIT: Topic = Topic::left_behind(
    "projections that Leat cannot go on with; what they emitted is kept, and gets no new events",
);
const STOPPED: Topic = Topic::changed(
    "projections that are disabled; they come with their states and positions, and go on once they are enabled",
);
const RUNNING: Topic = Topic::changed(
    "projections that are enabled; they go on in Leat, and emit only for events after the last one that has output",
);

/// A projection's newest `$ProjectionUpdated`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Definition {
    handler_type: String,
    query: Option<String>,
    mode: serde_json::Value,
    enabled: bool,
    deleted: bool,
    deleting: bool,
    emit_enabled: Option<bool>,
    track_emitted_streams: Option<bool>,
    checkpoints_disabled: Option<bool>,
    epoch: Option<i64>,
    version: Option<i64>,
    engine_version: Option<i64>,
    run_as: Option<RunAs>,
}

#[derive(Deserialize)]
struct RunAs {
    name: Option<String>,
}

/// The metadata that says which projection wrote an event, and how far it had read.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Tag {
    #[serde(rename = "$v")]
    version: String,
    #[serde(rename = "$c")]
    commit: Option<i64>,
    #[serde(rename = "$p")]
    prepare: Option<i64>,
    #[serde(rename = "$s")]
    revisions: BTreeMap<String, i64>,
}

impl Tag {
    /// With the projection's id and epoch.
    fn of(event: &ForeignEvent) -> Option<((u64, i64), Self)> {
        let tag: Self = json::parse(&event.metadata).ok()?;
        let mut numbers = tag.version.split(':');
        let writer = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
        Some((writer, tag))
    }

    fn raise(&mut self, other: Self) {
        (self.commit, self.prepare) = (self.commit, self.prepare).max((other.commit, other.prepare));
        for (stream, revision) in other.revisions {
            let own = self.revisions.entry(stream).or_insert(revision);
            *own = revision.max(*own);
        }
    }

    /// The position in the log up to which it has read all, and beyond which nothing.
    async fn position(&self, connection: &Connection) -> Result<Option<Position>> {
        if let Some(position) = self.in_log() {
            return Ok(position);
        }
        let (mut last_read, mut first_unread) = (Position::ZERO, None::<Position>);
        for (stream, &revision) in &self.revisions {
            let from = u64::try_from(revision).ok();
            for record in connection.read_stream(stream, from.unwrap_or(0), 2).await?.all().await? {
                let Some(position) = position_of(stream, &record) else { return Ok(None) };
                if Some(record.event.revision.0) <= from {
                    last_read = last_read.max(position);
                } else {
                    first_unread = Some(first_unread.map_or(position, |first| first.min(position)));
                }
            }
        }
        Ok(match first_unread {
            Some(first) => first.previous().filter(|&before| before >= last_read),
            None => Some(last_read),
        })
    }

    /// `Some(None)` within an explicit transaction, whose events get other positions.
    fn in_log(&self) -> Option<Option<Position>> {
        let (commit, prepare) = self.commit.zip(self.prepare)?;
        Some((commit <= 0 || commit == prepare).then(|| Position(commit.max(0).cast_unsigned())))
    }
}

/// Leat stores no link of a `$ce-` or an `$et-` stream, so there it is the position of the link's cause.
fn position_of(stream: &str, record: &Record) -> Option<Position> {
    if stream.starts_with("$ce-") || stream.starts_with("$et-") {
        return Tag::of(&record.event)?.1.in_log()?;
    }
    (record.prepare == record.event.position.0).then_some(record.event.position)
}

/// What a projection has written in one epoch.
#[derive(Default)]
struct Written {
    output: Tag,
    partition_streams: BTreeSet<String>,
    last_partition_checkpoint: Position,
}

/// A projection whose states are still to be copied.
struct Pending {
    projection: Projection,
    root: Option<Partition>,
    partition_streams: Vec<String>,
}

#[derive(Default)]
pub struct Projections {
    ids: HashMap<String, u64>,
    definitions: BTreeMap<String, Definition>,
    written: BTreeMap<(u64, i64), Written>,
    /// Made when it is first needed after a refresh.
    plan: Option<(Vec<Pending>, Notes)>,
    /// Since the last refresh, a mark has removed what an earlier run copied.
    has_cleared: bool,
}

impl Projections {
    /// It may see an event more than once.
    pub fn observe(&mut self, event: &ForeignEvent) {
        match (event.stream.strip_prefix(PREFIX), event.event_type.as_str()) {
            (Some(REGISTRY), "$ProjectionCreated") => {
                self.ids.insert(String::from_utf8_lossy(&event.data).into_owned(), event.revision.0);
            }
            (Some(name), "$ProjectionUpdated") => {
                self.definitions.insert(name.to_owned(), json::parse(&event.data).unwrap_or_default());
            }
            (Some(_), "$Checkpoint") => {
                let Some((writer, _)) = Tag::of(event) else { return };
                let written = self.written.entry(writer).or_default();
                written.partition_streams.insert(event.stream.clone());
                written.last_partition_checkpoint = event.position.max(written.last_partition_checkpoint);
            }
            (Some(name), _) if !name.ends_with("-result") => {}
            // This spares most events the parsing.
            _ if !event.metadata.windows(4).any(|key| key == b"\"$v\"") => {}
            _ => {
                if let Some((writer, tag)) = Tag::of(event) {
                    self.written.entry(writer).or_default().output.raise(tag);
                }
            }
        }
    }

    pub fn refresh(&mut self) {
        (self.plan, self.has_cleared) = (None, false);
    }

    pub async fn report(&mut self, connection: &Connection, notes: &mut Notes) -> Result<()> {
        notes.merge(self.planned(connection).await?.1.clone());
        Ok(())
    }

    /// Some more of the projections' states and definitions, or none at the end.
    pub async fn marks(&mut self, connection: &Connection) -> Result<Vec<Mark>> {
        if !std::mem::replace(&mut self.has_cleared, true) {
            return Ok(vec![Mark::NoState]);
        }
        let (pending, _) = self.planned(connection).await?;
        let Some(Pending { projection, root, partition_streams }) = pending.last_mut() else {
            return Ok(Vec::new());
        };
        let (mut changes, prefix) = (Vec::new(), format!("{PREFIX}{}-", projection.name));
        let mut bytes = 0;
        while changes.len() < STATES_IN_PAGE && bytes < 1 << 20 {
            let Some(stream) = partition_streams.pop() else { break };
            let name = stream.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(CHECKPOINT_SUFFIX));
            let newest = connection.newest(&stream).await?;
            if let Some((name, event)) = name.zip(newest)
                && let Some(partition) = partition_in(&event)?
            {
                bytes += partition.bytes();
                changes.push(add(projection, name, &partition));
            }
        }
        if partition_streams.is_empty() {
            if let Some(root) = root {
                // The root is the shared state if the script has one. Only running it would tell.
                if projection.progress.partitions == 0 {
                    changes.push(add(projection, ROOT, root));
                }
                changes.push(change(projection.keys().partition(SHARED), Some(root.encode())));
            }
            changes.extend(projection.stored());
            pending.pop();
        }
        let mark = |StateChange { role, key, value }| Mark::State {
            role: role.to_string(),
            key,
            value: value.unwrap_or_default(),
        };
        Ok(changes.into_iter().map(mark).collect())
    }

    async fn planned(&mut self, connection: &Connection) -> Result<&mut (Vec<Pending>, Notes)> {
        if self.plan.is_none() {
            let (mut pending, mut notes) = (Vec::new(), Notes::default());
            for (name, definition) in &self.definitions {
                if definition.deleted || definition.deleting || definition.handler_type.starts_with("native:")
                {
                    continue;
                }
                match self.translate(connection, name, definition).await? {
                    Ok(_) if pending.len() == PROJECTIONS_MAX => {
                        notes.add(UNFIT, &format!("{name}: there are too many"))
                    }
                    Ok(one) => {
                        notes.add(if definition.enabled { RUNNING } else { STOPPED }, name);
                        pending.push(one);
                    }
                    Err(cause) => notes.add(UNFIT, &format!("{name}: {cause}")),
                }
            }
            self.plan = Some((pending, notes));
        }
        Ok(self.plan.get_or_insert_default())
    }

    /// The inner error says why the projection is left behind.
    async fn translate(
        &self,
        connection: &Connection,
        name: &str,
        definition: &Definition,
    ) -> Result<std::result::Result<Pending, String>> {
        let unfit = |cause: &str| Ok(Err(cause.to_owned()));
        let Some(&id) = self.ids.get(name) else { return unfit("its creation is not in the log") };
        if definition.mode != "Continuous" || definition.checkpoints_disabled == Some(true) {
            return unfit("it is not continuous");
        } else if definition.engine_version.is_some_and(|version| version > 1) {
            return unfit("Leat cannot read the checkpoints of engine V2");
        }
        let text = definition.query.clone().unwrap_or_default();
        let author = definition.run_as.as_ref().and_then(|user| LoginName::new(user.name.as_deref()?).ok());
        let new = check_query(&text).and_then(|()| {
            Projection::new(name, id, Mode::Continuous, Query::undeclared(text, author), Position::ZERO)
        });
        let mut projection = match new {
            Ok(projection) => projection,
            Err(error) => return unfit(&error.to_string()),
        };
        projection.may_emit = definition.emit_enabled.unwrap_or(false);
        projection.tracks_streams = definition.track_emitted_streams.unwrap_or(false);
        projection.version = definition.version.unwrap_or(0).max(0).cast_unsigned();
        projection.epoch = definition.epoch.and_then(|epoch| epoch.try_into().ok());
        projection.switch = if definition.enabled { Switch::Enabled } else { Switch::Disabled };

        // What was written before its last reset does not count.
        let current = (id, definition.epoch.unwrap_or(-1))..=(id, i64::MAX);
        let nothing = Written::default();
        let written =
            self.written.range(current.clone()).next_back().map_or(&nothing, |(_, written)| written);
        let newest = connection.newest(&format!("{PREFIX}{name}{CHECKPOINT_SUFFIX}")).await?;
        let (mut read, mut root, mut partition_streams) = (Tag::default(), None, Vec::new());
        if let Some(checkpoint) = newest
            && let Some((writer, tag)) = Tag::of(&checkpoint)
            && current.contains(&writer)
        {
            if written.last_partition_checkpoint > checkpoint.position {
                return unfit("its last checkpoint is incomplete; enable it, disable it, and import again");
            }
            (read, root) = (tag, partition_in(&checkpoint)?);
            partition_streams = written.partition_streams.iter().cloned().collect();
        }
        let positions = (read.position(connection).await?, written.output.position(connection).await?);
        let (Some(position), Some(imported_through)) = positions else {
            return unfit(
                "it stands within a transaction, or has not read its streams in the order of the log",
            );
        };
        (projection.progress.position, projection.progress.imported_through) = (position, imported_through);
        Ok(Ok(Pending { projection, root, partition_streams }))
    }
}

fn add(projection: &mut Projection, name: &str, partition: &Partition) -> StateChange {
    projection.progress.partitions += 1;
    projection.progress.state_bytes_max = partition.bytes().max(projection.progress.state_bytes_max);
    change(projection.keys().partition(name), Some(partition.encode()))
}

/// A checkpoint holds `[state]`, `[state, result]` or `[]`, and an old one the state alone.
fn partition_in(checkpoint: &ForeignEvent) -> Result<Option<Partition>> {
    let parts = match json::parse::<Vec<&RawValue>>(&checkpoint.data) {
        Ok(parts) => parts,
        Err(_) if checkpoint.data.is_empty() => Vec::new(),
        Err(_) => vec![json::parse::<&RawValue>(&checkpoint.data).map_err(|error| {
            ImportError::Refused(format!("the state in {} is not JSON: {error}", checkpoint.stream))
        })?],
    };
    let mut texts = parts.iter().map(|part| part.get().replace(['\r', '\n'], " "));
    Ok(texts.next().map(|state| Partition { state, result: texts.next() }))
}
