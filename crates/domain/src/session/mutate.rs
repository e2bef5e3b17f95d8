//! Changing the set of topics: check the whole Mutate, then apply it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use super::{Cursor, Ending, Frame, Load, Phase, Session, Slot, Topic, Wave, WaveKey};

#[derive(Debug)]
pub struct Add<T: Topic> {
    pub topic: T,
    /// Without one, the topic starts at its beginning.
    pub cursor: Option<Arc<T::Cursor>>,
}

impl<T: Topic> Add<T> {
    fn cursor_entries(&self) -> usize {
        self.cursor.as_ref().map_or(0, |cursor| cursor.entries())
    }
}

/// Removes apply first, so a topic in both lists restarts from its new cursor.
#[derive(Debug)]
pub struct Mutate<T: Topic> {
    pub id: u64,
    pub adds: Vec<Add<T>>,
    pub removes: Vec<T>,
    /// Replay the added topics without subscribing to them.
    pub history_only: bool,
}

#[derive(Debug)]
pub struct NewWave<T: Topic> {
    pub key: WaveKey,
    pub adds: Arc<[Add<T>]>,
    /// If so, the driver must be listening for these topics before it fixes the wave's ceiling.
    pub subscribes: bool,
}

/// What the driver has to do after a request, in the order of the fields.
#[derive(Debug)]
pub struct Change<T: Topic> {
    pub unsubscribed: Vec<T>,
    /// Waves that lost their last topic. They are complete, and their history is no longer wanted.
    pub abandoned: Vec<WaveKey>,
    pub wave: Option<NewWave<T>>,
}

impl<T: Topic> Default for Change<T> {
    fn default() -> Self {
        Self { unsubscribed: Vec::new(), abandoned: Vec::new(), wave: None }
    }
}

/// A Mutate that may be applied.
struct Plan {
    /// For each add, whether it joins the wave.
    joins: Vec<bool>,
    load: Load,
}

impl<T: Topic> Session<T> {
    pub(super) fn mutate(
        &mut self,
        mutate: Mutate<T>,
        now: Instant,
        admit: impl FnOnce(Load) -> Result<(), Ending>,
    ) -> Result<Change<T>, Ending> {
        self.check_outline(&mutate)?;
        let plan = self.plan(&mutate)?;
        self.meters.mutates.spend(1, now)?;
        self.meters.adds.spend(mutate.adds.len(), now)?;
        admit(plan.load)?;

        let mut change = self.remove(mutate.removes);
        let joining = mutate.adds.into_iter().zip(plan.joins).filter_map(|(add, joins)| joins.then_some(add));
        let adds: Arc<[Add<T>]> = joining.collect();
        if adds.is_empty() {
            self.outbox.push(Frame::CatchupComplete { mutate_id: mutate.id });
        } else {
            change.wave = Some(self.start_wave(mutate.id, adds, !mutate.history_only));
        }
        self.release_spare_memory();
        Ok(change)
    }

    fn check_outline(&self, mutate: &Mutate<T>) -> Result<(), Ending> {
        if mutate.id == 0 && !mutate.adds.is_empty() {
            return Err(Ending::Invalid("a Mutate with adds needs a mutate_id other than 0".into()));
        }
        if self.waves.values().any(|wave| wave.mutate_id == mutate.id) {
            let id = mutate.id;
            return Err(Ending::Invalid(format!("mutate_id {id} is in use until its CatchupComplete")));
        }
        at_most(self.limits.adds_per_mutate, mutate.adds.len(), "adds in one Mutate")?;
        let entries = mutate.adds.iter().map(Add::cursor_entries).sum();
        at_most(self.limits.cursor_entries_per_mutate, entries, "cursor entries in one Mutate")
    }

    fn plan(&self, mutate: &Mutate<T>) -> Result<Plan, Ending> {
        let mut load = self.load();
        let mut removed: HashSet<&T> = HashSet::new();
        for (index, topic) in mutate.removes.iter().enumerate() {
            topic.check().map_err(|cause| Ending::Invalid(format!("remove {index}: {cause}")))?;
            if let Some(slot) = self.subscription(topic)
                && removed.insert(topic)
            {
                load.topics -= 1;
                load.cursor_entries -= slot.cursor_entries();
            }
        }

        let mut joined: HashSet<&T> = HashSet::with_capacity(mutate.adds.len());
        let mut joins = Vec::with_capacity(mutate.adds.len());
        for (index, add) in mutate.adds.iter().enumerate() {
            let refuse = |cause: &str| Ending::Invalid(format!("add {index}: {cause}"));
            add.topic.check().map_err(|cause| refuse(&cause))?;
            let is_new = match self.topics.get(&add.topic).map(|slot| slot.phase) {
                Some(Phase::Visiting(_)) => {
                    return Err(refuse("the topic is in a history_only wave; wait for its CatchupComplete"));
                }
                Some(_) if removed.contains(&add.topic) => joined.insert(&add.topic),
                Some(_) if mutate.history_only => {
                    return Err(refuse("history_only cannot replay a subscribed topic; remove it as well"));
                }
                // Whatever its cursor: only a remove lets a topic start again.
                Some(_) => false,
                None => joined.insert(&add.topic),
            };
            if is_new {
                add.cursor.as_deref().map_or(Ok(()), Cursor::check).map_err(|cause| refuse(&cause))?;
                load.topics += 1;
                load.cursor_entries += add.cursor_entries();
            }
            joins.push(is_new);
        }

        if !mutate.history_only {
            at_most(self.limits.topics, load.topics - self.visiting, "topics on one stream")?;
        }
        load.waves += usize::from(!joined.is_empty());
        at_most(self.limits.waves, load.waves, "waves at once on one stream")?;
        Ok(Plan { joins, load })
    }

    fn subscription(&self, topic: &T) -> Option<&Slot<T::Cursor>> {
        self.topics.get(topic).filter(|slot| !matches!(slot.phase, Phase::Visiting(_)))
    }

    fn remove(&mut self, topics: Vec<T>) -> Change<T> {
        let mut change = Change::default();
        for topic in topics {
            let Some(phase) = self.subscription(&topic).map(|slot| slot.phase) else { continue };
            self.forget(&topic);
            change.unsubscribed.push(topic);
            if let Phase::Gated(key) = phase
                && let Some(wave) = self.waves.get_mut(&key)
            {
                wave.topics -= 1;
                if wave.topics == 0 && !T::KEEPS_OWN_CURSOR {
                    self.outbox.push(Frame::CatchupComplete { mutate_id: wave.mutate_id });
                    self.waves.remove(&key);
                    self.turns.retain(|&waiting| waiting != key);
                    change.abandoned.push(key);
                }
            }
        }
        change
    }

    fn start_wave(&mut self, mutate_id: u64, adds: Arc<[Add<T>]>, subscribes: bool) -> NewWave<T> {
        let key = WaveKey(self.waves_started);
        self.waves_started += 1;
        let phase = if subscribes { Phase::Gated(key) } else { Phase::Visiting(key) };
        for add in adds.iter() {
            self.cursor_entries += add.cursor_entries();
            self.topics.insert(add.topic.clone(), Slot { phase, cursor: add.cursor.clone() });
        }
        self.visiting += if subscribes { 0 } else { adds.len() };
        self.waves.insert(key, Wave::new(mutate_id, phase, adds.clone()));
        self.turns.extend((!T::KEEPS_OWN_CURSOR).then_some(key));
        NewWave { key, adds, subscribes }
    }
}

fn at_most(limit: usize, count: usize, what: &'static str) -> Result<(), Ending> {
    if count > limit { Err(Ending::TooMany { what, limit }) } else { Ok(()) }
}
