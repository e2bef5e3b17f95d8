//! Seeded runs of one projection through crashes, lost answers, refusals and jobs that end early. Whatever happens,
//! what is stored must be a fold of the log up to the stored position. A failure prints its seed.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use uuid::Uuid;

use super::tests::{declaration, emit, projection};
use super::*;
use crate::{Event, Position};

const SEEDS: u64 = 200;
const EVENTS: u64 = 60;
/// The store refuses a write to this stream.
const FORBIDDEN: &str = "forbidden";

/// How the script fails at one position.
#[derive(Clone, Copy, PartialEq)]
enum Poison {
    Throws,
    EmitsForbidden,
    EmitsUnnamed,
}

struct Simulation {
    rng: Rng,
    log: Vec<Arc<Event>>,
    poison: Option<(Position, Poison)>,
    state: BTreeMap<Bytes, Bytes>,
    output: Vec<String>,
}

/// The script skips the stream `a-0`, counts the events of each other stream, and emits every third count.
fn key_of(event: &Event) -> Option<String> {
    Some(event.stream.to_string()).filter(|stream| stream != "a-0")
}

fn emitted_for(partition: &str, count: u64) -> Option<String> {
    count.is_multiple_of(3).then(|| format!(r#"["{partition}",{count}]"#))
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (mut log, mut position) = (Vec::new(), 0);
        for _ in 0..EVENTS {
            position += rng.u64(1..4);
            let stream = format!("{}-{}", if rng.u8(..4) == 0 { "b" } else { "a" }, rng.u8(..5));
            log.push(Arc::new(Event::sample(&stream, 0, position)));
        }
        let handled = Vec::from_iter(log.iter().filter(|event| Self::partition_of(event).is_some()));
        let kind = rng.choice([
            Some(Poison::Throws),
            Some(Poison::EmitsForbidden),
            Some(Poison::EmitsUnnamed),
            None,
        ]);
        let poison = kind.flatten().map(|kind| (rng.choice(&handled).unwrap().position, kind));
        let mut simulation = Self { rng, log, poison, state: BTreeMap::new(), output: Vec::new() };
        let declared = Declaration { partitioning: Partitioning::ByKey, ..declaration("$ce-a") };
        simulation.store(&Save::State(projection(declared).stored()));
        simulation
    }

    fn partition_of(event: &Event) -> Option<String> {
        key_of(event).filter(|_| event.stream.category() == "a")
    }

    fn stored(&self) -> Projection {
        let projection: Projection = serde_json::from_slice(&self.state[&definition_key("p")]).unwrap();
        Projection {
            progress: serde_json::from_slice(&self.state[&projection.keys().progress()]).unwrap(),
            ..projection
        }
    }

    fn store(&mut self, save: &Save) {
        let changes = match save {
            Save::State(changes) => &changes[..],
            Save::Write(write) => {
                let events = write.parts().iter().flat_map(|part| &part.events);
                self.output.extend(events.map(|event| String::from_utf8(event.data.to_vec()).unwrap()));
                write.state()
            }
        };
        self.state.extend(changes.iter().map(|change| (change.key.clone(), change.value.clone().unwrap())));
    }

    fn script(&mut self, job: &Job) -> Outcome {
        let mut outcome = Outcome::default();
        for (index, input) in job.inputs.iter().enumerate().take(self.rng.usize(1..20)) {
            if job.task == Task::Partition {
                outcome.keys.push(key_of(&input.event));
            } else {
                match self.poison.filter(|(at, _)| *at == input.position()).map(|(_, kind)| kind) {
                    Some(Poison::Throws) => return Outcome { fault: Some(Fault::new("thrown")), ..outcome },
                    Some(Poison::EmitsForbidden) => {
                        outcome.outputs.push((index, emit(FORBIDDEN, "{}".into())))
                    }
                    Some(Poison::EmitsUnnamed) => outcome.outputs.push((index, emit("", "{}".into()))),
                    None => {}
                }
                let name = input.partition.clone().unwrap();
                let old = outcome.partitions.get(&name).or(job.partitions.get(&name));
                let count = old.map_or(0, |old| old.state.parse::<u64>().unwrap()) + 1;
                outcome.outputs.extend(emitted_for(&name, count).map(|data| (index, emit("out", data))));
                outcome.partitions.insert(name, Partition { state: count.to_string(), result: None });
            }
            outcome.count += 1;
        }
        outcome
    }

    /// Runs from what is stored, until it crashes, is faulted or has stored all.
    fn run_once(&mut self) {
        let stored = self.stored();
        let (keys, selection) =
            (stored.keys(), Selection::of(stored.query.declared.as_ref().unwrap()).unwrap());
        let mut unread = self.log.partition_point(|event| event.position <= stored.progress.position);
        let mut run = Run::new(stored, Vec::new());
        while self.rng.u8(..40) > 0 && run.projection().status() == Status::Running {
            let mut step = match run.next() {
                Next::Read if unread == self.log.len() && !run.has_unsaved_position() => return,
                Next::Read if unread == self.log.len() => Step::default(),
                Next::Read => {
                    // Pages may overlap.
                    let (first, end) =
                        (unread.saturating_sub(self.rng.usize(..2)), unread + self.rng.usize(1..15));
                    let page = &self.log[first..end.min(self.log.len())];
                    let wanted = page.iter().filter(|event| selection.wants(event, true));
                    let inputs = wanted.filter_map(|event| selection.input(event.clone(), None)).collect();
                    run.accept(inputs, page.last().unwrap().position);
                    run.shrink_cache_to(self.rng.usize(..1_000));
                    unread = first + page.len();
                    continue;
                }
                Next::Load(names) => {
                    let load =
                        |name: &String| Some(Partition::decode(self.state.get(&keys.partition(name))?));
                    let partitions = names.iter().map(load).collect();
                    run.learn(names, partitions);
                    continue;
                }
                Next::Script(job) => match run.plan(job.task, self.script(&job)) {
                    Some(step) if run.must_save(&step) || self.rng.bool() => step,
                    Some(step) => {
                        run.apply(step);
                        continue;
                    }
                    None => continue,
                },
            };
            if run.output_streams(&step).iter().any(|stream| stream.as_str() == FORBIDDEN) {
                let Some(failing) = run.refuse(&step, "denied".into()) else { continue };
                step = failing;
            }
            assert_eq!(run.stored(), self.stored().progress);
            let save = run.save(&step, &OutputFacts::default(), Uuid::from_u128(self.rng.u128(..))).unwrap();
            let fate = self.rng.u8(..10);
            if fate != 0 {
                self.store(&save);
                self.check();
            }
            if fate < 2 {
                return;
            }
            run.confirm(step);
        }
    }

    fn check(&self) {
        let stored = self.stored();
        let (mut counts, mut output) = (BTreeMap::<String, u64>::new(), Vec::new());
        let seen = self.log.iter().filter(|event| event.position <= stored.progress.position);
        for name in seen.filter_map(|event| Self::partition_of(event)) {
            let count = counts.entry(name.clone()).or_default();
            *count += 1;
            output.extend(emitted_for(&name, *count));
        }
        assert_eq!(self.output, output);
        let keys = stored.keys();
        let state = |(key, value): (&Bytes, &Bytes)| {
            (keys.partition_of(key), Partition::decode(value).state.parse::<u64>().unwrap())
        };
        assert_eq!(BTreeMap::from_iter(self.state.range(keys.partitions()).map(state)), counts);
        let Progress { handled, emitted, partitions, .. } = stored.progress;
        assert_eq!(
            [handled, emitted, partitions],
            [counts.values().sum(), output.len() as u64, counts.len() as u64]
        );
    }
}

#[test]
fn what_is_stored_is_always_a_fold_of_the_log() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        let head = simulation.log.last().unwrap().position;
        let is_done = (0..1_000).any(|_| {
            simulation.run_once();
            let stored = simulation.stored();
            stored.fault.is_some() || stored.progress.position == head
        });
        let stored = simulation.stored();
        let poisoned = simulation.poison.map(|(position, _)| position);
        assert!(is_done);
        assert_eq!(stored.fault.map(|fault| fault.event.unwrap().position), poisoned);
        assert_eq!(stored.progress.position, poisoned.map_or(head, |position| Position(position.0 - 1)));
    }
}
