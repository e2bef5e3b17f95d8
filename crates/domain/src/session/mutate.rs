//! Checking a whole Mutate before any part of it is applied.

use std::collections::HashSet;
use std::time::Instant;

use super::{Control, Ending, Load, Subscription, SubscriptionKey};

/// Removes apply first, so a key in both lists starts again from its new cursor.
pub struct Mutate<K: SubscriptionKey> {
    pub id: u64,
    pub adds: Vec<K::Add>,
    pub removes: Vec<K>,
    /// Deliver the history of the adds, and no live events.
    pub history_only: bool,
}

/// What a valid Mutate would do.
struct Plan {
    /// For each remove, whether it changes anything.
    removes: Vec<bool>,
    /// The same for each add.
    adds: Vec<bool>,
    load: Load,
}

impl<K: SubscriptionKey> Control<K> {
    pub(super) fn check_mutate(
        &mut self,
        mut mutate: Mutate<K>,
        now: Instant,
        admit: impl FnOnce(Load) -> Result<(), Ending>,
    ) -> Result<Mutate<K>, Ending> {
        self.check_id_and_size(&mutate)?;
        let plan = self.plan(&mutate)?;
        self.rates.mutates.spend(1, now)?;
        self.rates.adds.spend(mutate.adds.len(), now)?;
        admit(plan.load)?;
        keep_marked(&mut mutate.removes, plan.removes);
        keep_marked(&mut mutate.adds, plan.adds);
        Ok(mutate)
    }

    fn check_id_and_size(&self, mutate: &Mutate<K>) -> Result<(), Ending> {
        let id = mutate.id;
        if id == 0 && !mutate.adds.is_empty() {
            return Err(Ending::Invalid("a Mutate with adds needs a mutate_id other than 0".into()));
        }
        if self.waves.values().any(|wave| wave.mutate_id == id) {
            return Err(Ending::Invalid(format!("mutate_id {id} is in use until its CatchupComplete")));
        }
        at_most(self.limits.adds_per_mutate, mutate.adds.len(), "adds in one Mutate")?;
        let entries = mutate.adds.iter().map(K::cursor_entries_added).sum();
        at_most(self.limits.cursor_entries_per_mutate, entries, "cursor entries in one Mutate")
    }

    fn plan(&self, mutate: &Mutate<K>) -> Result<Plan, Ending> {
        let mut plan = Plan {
            removes: vec![false; mutate.removes.len()],
            adds: vec![false; mutate.adds.len()],
            load: self.load(),
        };
        let mut removed: HashSet<&K> = HashSet::new();
        for (index, key) in mutate.removes.iter().enumerate() {
            key.check_key().map_err(|cause| Ending::Invalid(format!("remove {index}: {cause}")))?;
            if let Some(subscription) = self.get(key)
                && !self.is_history_only(subscription)
                && removed.insert(key)
            {
                plan.removes[index] = true;
                plan.load.subscriptions -= 1;
                plan.load.cursor_entries -= K::cursor_entries_held(&subscription.state);
            }
        }

        let mut added: HashSet<&K> = HashSet::with_capacity(mutate.adds.len());
        for (index, add) in mutate.adds.iter().enumerate() {
            let refuse = |cause: &str| Ending::Invalid(format!("add {index}: {cause}"));
            let key = K::key_of(add);
            key.check_key().map_err(|cause| refuse(&cause))?;
            let is_new = match self.get(key) {
                Some(subscription) if self.is_history_only(subscription) => {
                    return Err(refuse("the topic is in a history_only wave; wait for its CatchupComplete"));
                }
                Some(_) if removed.contains(key) => added.insert(key),
                Some(_) if mutate.history_only => {
                    return Err(refuse("history_only cannot replay a subscribed topic; remove it as well"));
                }
                // The add is ignored whatever its cursor: only a remove lets a subscription start again.
                Some(_) => false,
                None => added.insert(key),
            };
            if is_new {
                K::check_add(add).map_err(|cause| refuse(&cause))?;
                plan.adds[index] = true;
                plan.load.subscriptions += 1;
                plan.load.cursor_entries += K::cursor_entries_added(add);
            }
        }

        if !mutate.history_only {
            let history_only_waves = self.waves.values().filter(|wave| wave.history_only);
            let history_only: usize = history_only_waves.map(|wave| wave.subscriptions).sum();
            let lasting = plan.load.subscriptions - history_only;
            at_most(self.limits.subscriptions, lasting, "topics on one stream")?;
        }
        if !added.is_empty() {
            plan.load.waves += 1;
        }
        at_most(self.limits.waves, plan.load.waves, "waves at once on one stream")?;
        Ok(plan)
    }

    fn is_history_only(&self, subscription: &Subscription<K::State>) -> bool {
        self.wave(subscription.wave).is_some_and(|wave| wave.history_only)
    }
}

fn keep_marked<T>(items: &mut Vec<T>, marks: Vec<bool>) {
    let mut marks = marks.into_iter();
    items.retain(|_| marks.next() == Some(true));
}

fn at_most(limit: usize, count: usize, what: &'static str) -> Result<(), Ending> {
    if count > limit { Err(Ending::TooMany { what, limit }) } else { Ok(()) }
}
