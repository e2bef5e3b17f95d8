//! A projection at work: it takes events, says what its script is to do next, and turns the outcome into a commit.
//!
//! Its driver must store each commit before it asks for the next job. If it cannot tell whether a commit was stored,
//! it must drop the run, make sure that the commit can no longer go in, and load the projection again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use uuid::Uuid;

use super::cache::{Cache, weight};
use super::keys::to_json;
use super::{
    Declaration, Emitted, Fault, Input, Job, LOG_LINES_KEPT, Outcome, OutputFacts, Partition, Progress,
    Projection, SHARED, Task, change,
};
use crate::{InvalidWrite, Position, StateChange, StreamName, Write};

const JOB_INPUTS_MAX: usize = 4_096;
/// Of states: those in one job, and those that wait to be stored.
const STATES_BYTES_MAX: usize = 4 << 20;

pub struct Run {
    /// With the progress of every step that was applied, stored or not.
    projection: Projection,
    declaration: Declaration,
    stored: Progress,
    /// Read, and not yet handled.
    inputs: VecDeque<Input>,
    read_through: Position,
    /// Halved after each refusal, until the input that causes it is alone.
    inputs_max: usize,
    cache: Cache,
    unsaved: HashMap<String, Partition>,
    unsaved_bytes: usize,
    log: VecDeque<String>,
    has_unsaved_log: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Read,
    /// Load these partitions, for [`Run::learn`].
    Load(Vec<String>),
    /// Have the script do this, for [`Run::plan`].
    Script(Job),
}

/// What a job leads to. It changes nothing until it is [applied](Run::apply).
#[derive(Debug, Default)]
pub struct Step {
    count: usize,
    partitions: BTreeMap<String, Partition>,
    new_partitions: u64,
    pub emitted: Vec<Emitted>,
    pub log: Vec<String>,
    pub fault: Option<Fault>,
}

/// All that is to be stored together.
#[derive(Debug)]
pub enum Save {
    /// It does not move the head of the log, so it wakes no reader.
    State(Vec<StateChange>),
    Write(Write),
}

impl Step {
    pub fn failing(fault: Fault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    /// The streams whose last revisions [`OutputFacts`] must have.
    pub fn linked_streams(&self) -> BTreeSet<StreamName> {
        self.emitted
            .iter()
            .filter(|event| event.linked_from.is_some())
            .map(|event| event.stream.clone())
            .collect()
    }
}

impl Run {
    /// `log` is as stored. The query must have declared itself.
    pub fn new(projection: Projection, log: Vec<String>) -> Self {
        Self {
            declaration: projection.query.declared.clone().unwrap_or_default(),
            stored: projection.progress,
            read_through: projection.progress.position,
            projection,
            inputs: VecDeque::new(),
            inputs_max: JOB_INPUTS_MAX,
            cache: Cache::default(),
            unsaved: HashMap::new(),
            unsaved_bytes: 0,
            log: log.into(),
            has_unsaved_log: false,
        }
    }

    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    /// The progress that the store must still have when the next commit is made.
    pub fn stored(&self) -> Progress {
        self.stored
    }

    /// The memory that its states take.
    pub fn bytes(&self) -> usize {
        self.cache.bytes() + self.unsaved_bytes
    }

    pub fn shrink_cache_to(&mut self, bytes: usize) {
        self.cache.shrink_to(bytes);
    }

    pub fn unsaved(&self) -> &HashMap<String, Partition> {
        &self.unsaved
    }

    /// `inputs` are all that it gets after those that it has, up to `through`.
    pub fn accept(&mut self, inputs: Vec<Input>, through: Position) {
        let end = self.projection.progress.end.unwrap_or(Position::MAX);
        let range = self.read_through.next()..=end;
        self.inputs.extend(inputs.into_iter().filter(|input| range.contains(&input.position())));
        self.read_through = through.min(end).max(self.read_through);
    }

    /// `partitions` answers [`Next::Load`], entry for entry.
    pub fn learn(&mut self, names: Vec<String>, partitions: Vec<Option<Partition>>) {
        names.into_iter().zip(partitions).for_each(|(name, partition)| self.cache.insert(name, partition));
    }

    pub fn next(&self) -> Next {
        let Some(first) = self.inputs.front() else { return Next::Read };
        let job = |task, count, partitions| {
            let inputs = self.inputs.iter().take(count).cloned().collect();
            Next::Script(Job { query: self.projection.query.text.clone(), task, inputs, partitions })
        };
        if first.partition.is_none() {
            return job(Task::Partition, JOB_INPUTS_MAX, BTreeMap::new());
        }
        let names_max = (STATES_BYTES_MAX / self.projection.progress.state_bytes_max.max(1)).max(1);
        let (mut names, mut count) = (HashSet::new(), 0);
        for name in self.inputs.iter().take(self.inputs_max).map_while(|input| input.partition.as_deref()) {
            if names.len() == names_max && !names.contains(name) {
                break;
            }
            names.insert(name);
            count += 1;
        }
        names.extend(self.declaration.shares_state.then_some(SHARED));
        let (mut partitions, mut missing) = (BTreeMap::new(), Vec::new());
        for name in names {
            match self.partition(name) {
                Some(known) => partitions.extend(known.map(|known| (name.to_owned(), known.clone()))),
                None => missing.push(name.to_owned()),
            }
        }
        if missing.is_empty() { job(Task::Handle, count, partitions) } else { Next::Load(missing) }
    }

    /// `None` if only the store can tell.
    fn partition(&self, name: &str) -> Option<Option<&Partition>> {
        match self.unsaved.get(name) {
            Some(partition) => Some(Some(partition)),
            None if self.stored.partitions == 0 && name != SHARED => Some(None),
            None => self.cache.get(name),
        }
    }

    /// `None` if there is nothing to apply, and the driver should ask for the next job.
    pub fn plan(&mut self, task: Task, outcome: Outcome) -> Option<Step> {
        let Outcome { count, keys, partitions, outputs, log, fault, .. } = outcome;
        let fault = fault.map(|fault| Fault { event: self.inputs.get(count).map(Input::failed), ..fault });
        if task == Task::Partition {
            // A fault on a later input comes again when that input is the first.
            if count == 0 {
                return Some(Step { log, fault, ..Step::default() });
            }
            let named = self.inputs.drain(..count).zip(keys).filter(|(_, key)| key.is_some());
            let named: Vec<Input> = named.map(|(input, partition)| Input { partition, ..input }).collect();
            named.into_iter().rev().for_each(|input| self.inputs.push_front(input));
            return None;
        }
        let mut step = Step { count, log, fault, ..Step::default() };
        let (mut new, mut outputs) = (HashSet::new(), &outputs[..]);
        for (index, input) in self.inputs.iter().take(count).enumerate() {
            let name = input.partition.as_deref().unwrap_or_default();
            let is_new =
                self.partition(name) == Some(None) && partitions.contains_key(name) && new.insert(name);
            let (own, later) = outputs.split_at(outputs.partition_point(|(cause, _)| *cause == index));
            outputs = later;
            if input.position() <= self.projection.progress.imported_through {
                continue;
            }
            match self.projection.emit(&self.declaration, input, is_new, own) {
                Ok(emitted) => step.emitted.extend(emitted),
                Err(cause) if index == 0 => return Some(self.fail_first(cause)),
                Err(_) => {
                    self.inputs_max = index;
                    return None;
                }
            }
        }
        Some(Step { new_partitions: new.len() as u64, partitions, ..step })
    }

    /// Call this if the step's write was refused, and so is certain not to be stored. Returns the step to take in its
    /// place, once it is known which input is at fault.
    pub fn refuse(&mut self, step: &Step, cause: String) -> Option<Step> {
        self.inputs_max = (step.count / 2).max(1);
        (step.count <= 1).then(|| self.fail_first(cause))
    }

    fn fail_first(&self, cause: String) -> Step {
        Step::failing(Fault { event: self.inputs.front().map(Input::failed), ..Fault::new(cause) })
    }

    /// A step with no output may wait for a later commit, since it can be repeated unnoticed.
    pub fn must_save(&self, step: &Step) -> bool {
        !step.emitted.is_empty()
            || step.fault.is_some()
            || self.unsaved_bytes >= STATES_BYTES_MAX
            || self.projection.progress.end == Some(self.position_after(step))
    }

    /// Whether anything that a client could ask for has changed since the last commit.
    pub fn has_unsaved_work(&self) -> bool {
        self.projection.progress.handled != self.stored.handled
    }

    pub fn has_unsaved_position(&self) -> bool {
        self.position_after(&Step::default()) != self.stored.position
    }

    /// The streams for which [`OutputFacts`] must say whether they are new.
    pub fn output_streams(&self, step: &Step) -> BTreeSet<StreamName> {
        let streams =
            step.emitted.iter().flat_map(|event| [Some(event.stream.clone()), event.linked_from.clone()]);
        let tracking = self.projection.tracking_stream().filter(|_| !step.emitted.is_empty());
        streams.flatten().chain(tracking).collect()
    }

    /// The commit that stores `step` and all that is unsaved.
    pub fn save(&self, step: &Step, facts: &OutputFacts, seed: Uuid) -> Result<Save, InvalidWrite> {
        let keys = self.projection.keys();
        let unsaved = self.unsaved.iter().filter(|(name, _)| !step.partitions.contains_key(*name));
        let partitions = unsaved.chain(&step.partitions);
        let mut changes: Vec<StateChange> = partitions
            .map(|(name, partition)| change(keys.partition(name), Some(partition.encode())))
            .collect();
        let outputs = facts.new_streams.iter();
        changes.extend(outputs.map(|stream| change(keys.output(stream), Some(stream.to_string().into()))));
        if self.has_unsaved_log || !step.log.is_empty() {
            let lines = Vec::from_iter(self.log.iter().chain(&step.log));
            changes.push(change(keys.log(), to_json(&&lines[lines.len().saturating_sub(LOG_LINES_KEPT)..])));
        }
        let progress = self.progress_after(step);
        match step.fault.clone() {
            None => changes.push(change(keys.progress(), to_json(&progress))),
            fault => changes.extend(Projection { fault, progress, ..self.projection.clone() }.stored()),
        }
        if step.emitted.is_empty() {
            return Ok(Save::State(changes));
        }
        let (checks, events) = self.projection.events(&step.emitted, facts, seed);
        Write::append_across(checks, events)?.with_state(changes).map(Save::Write)
    }

    pub fn apply(&mut self, step: Step) {
        self.projection.progress = self.progress_after(&step);
        self.projection.fault = step.fault;
        self.inputs.drain(..step.count);
        if self.inputs.is_empty() {
            self.inputs_max = JOB_INPUTS_MAX;
        }
        for (name, partition) in step.partitions {
            self.unsaved_bytes += weight(&name, Some(&partition));
            self.unsaved_bytes -= self.unsaved.get(&name).map_or(0, |old| weight(&name, Some(old)));
            self.unsaved.insert(name, partition);
        }
        self.has_unsaved_log |= !step.log.is_empty();
        self.log.extend(step.log);
        self.log.drain(..self.log.len().saturating_sub(LOG_LINES_KEPT));
    }

    /// Call this once the [commit](Self::save) for `step` is stored.
    pub fn confirm(&mut self, step: Step) {
        self.apply(step);
        self.stored = self.projection.progress;
        for (name, partition) in std::mem::take(&mut self.unsaved) {
            self.cache.insert(name, Some(partition));
        }
        (self.unsaved_bytes, self.has_unsaved_log) = (0, false);
    }

    fn position_after(&self, step: &Step) -> Position {
        let unhandled = self.inputs.get(step.count).and_then(|input| input.position().previous());
        unhandled.unwrap_or(self.read_through)
    }

    fn progress_after(&self, step: &Step) -> Progress {
        let before = self.projection.progress;
        Progress {
            position: self.position_after(step),
            handled: before.handled + step.count as u64,
            emitted: before.emitted + step.emitted.len() as u64,
            partitions: before.partitions + step.new_partitions,
            state_bytes_max: step
                .partitions
                .values()
                .map(Partition::bytes)
                .fold(before.state_bytes_max, usize::max),
            ..before
        }
    }
}
