//! `leat bench`.

use crate::load::{self, CONSUMERS, Delays, LatencyProbe, Operation, Workload};
use clap::{Args, ValueEnum, value_parser};
use futures_util::future::try_join_all;
use leat_client::{Client, Strategy};
use serde_json::json;

use crate::connection::{Connection, connect};
use crate::failure::{Exit, Failure, Result};
use crate::interrupt;
use crate::output::{Format, Output, advise, events, progress};
use crate::table::Column::{Number, Text};
use crate::table::{self, count};

const RATE: &str = "events/s";
/// `latency` and `fan-out` wait for each commit, so they store `--events` divided by this.
const LIVE_SHARE: u64 = 100;
/// `load` and `command` run `--events` divided by this many times.
const OPERATION_SHARE: u64 = 10;
/// The category that is read and drained.
const CATEGORY: u64 = 0;
/// A QUIC connection carries 4,096 calls, and the appends need some.
const SUBSCRIBERS_PER_CLIENT_MAX: u16 = 4_000;

#[derive(Args)]
#[command(
    after_help = "The events that it stores stay in the log, in streams named bench_…, and reach every \
                        subscriber to $all. Do not point it at a log that must stay clean."
)]
pub struct Bench {
    /// What to measure [default: all]
    work: Vec<Work>,

    /// How many events of 256 bytes `append` and `bulk` each store, at least 100; `command` stores a tenth, and
    /// `fan-out` and `latency` a hundredth
    #[arg(long, env = "LEAT_EVENTS", value_name = "N", default_value_t = 200_000)]
    #[arg(value_parser = value_parser!(u64).range(LIVE_SHARE..=1_000_000_000))]
    events: u64,

    /// Over how many streams they are spread, in ten categories
    #[arg(long, env = "LEAT_STREAMS", value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    streams: u64,

    /// How many connections append or load at once (no more than there are streams), or carry the subscribers
    #[arg(long, env = "LEAT_CLIENTS", value_name = "N", default_value_t = 64)]
    #[arg(value_parser = value_parser!(u16).range(1..=4_096))]
    clients: u16,

    /// How many sessions follow the stream of `fan-out`
    #[arg(long, env = "LEAT_SUBSCRIBERS", value_name = "N", default_value_t = 1_000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    subscribers: u16,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Work {
    /// One event and an expected revision in each append
    Append,
    /// Batches of 1,000 events; it also runs whenever a later kind needs its events
    Bulk,
    /// One category of those events
    Read,
    /// That category through a group, with four consumers that ack
    Drain,
    /// The same with the strategy `ordered`
    Ordered,
    /// From an append to its delivery, alone and while the session catches up on the bulk events
    Latency,
    /// One stream to many live subscribers
    FanOut,
    /// Reading a random stream of the bulk events
    Load,
    // It comes last, since its events would spoil the checks of the work that reads the bulk events.
    /// Reading one, and then appending an event with the expected revision
    Command,
}

/// What was measured, its value and its unit.
type Figure = (String, f64, &'static str);

impl Bench {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        self.check_subscribers()?;
        let (builder, _) = self.connection.builder()?;
        let connections = (0..CONSUMERS.max(self.clients.into())).map(|_| connect(builder.clone()));
        let (clients, stored) = (try_join_all(connections).await?, Workload::new(self.events, self.streams));
        if self.includes(Work::Append) || self.includes(Work::Bulk) {
            // Both end by reading a category. Try that now, so that a user who may not read fails before storing
            // anything.
            load::read(&clients[0], Workload::new(0, 1), CATEGORY).await.map_err(failure)?;
        }
        let interrupt = interrupt::listen()?;
        let least = events(self.chosen().map(|work| self.least_stored_by(work)).sum());
        advise(format_args!("Measuring with {least} or more, which stay in streams named bench_…"));

        let mut figures = Vec::new();
        let outcome = tokio::select! {
            outcome = self.measure_all(&clients, stored, &mut figures, output) => outcome,
            failure = interrupt => {
                // An interrupted drain leaves its group behind. At other times there is none, so the error is ignored.
                _ = load::drained_group(&clients[0], stored, CATEGORY).delete().await;
                Err(failure)
            }
        };
        if !self.format.json && !figures.is_empty() {
            let row = |(work, value, unit): Figure| {
                [work, if unit == "ms" { format!("{value:.2}") } else { count(value as u64) }, unit.into()]
            };
            output.line(table::list(
                [Text("WORK"), Number("VALUE"), Text("UNIT")],
                figures.into_iter().map(row),
            ))?;
        }
        outcome
    }

    fn check_subscribers(&self) -> Result<()> {
        let needed = self.subscribers.div_ceil(SUBSCRIBERS_PER_CLIENT_MAX);
        if self.includes(Work::FanOut) && self.clients < needed {
            let cause = format!(
                "a connection carries at most {} subscribers",
                count(SUBSCRIBERS_PER_CLIENT_MAX.into())
            );
            return Err(
                Failure::new(Exit::Usage, cause).note(format_args!("give --clients {needed} or more"))
            );
        }
        Ok(())
    }

    /// What was measured before a failure stays in `figures`. With `--json`, each figure is printed at once.
    async fn measure_all(
        &self,
        clients: &[Client],
        stored: Workload,
        figures: &mut Vec<Figure>,
        output: &mut Output,
    ) -> Result<()> {
        for work in self.chosen() {
            let name = work.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
            let spinner = progress(None).with_message(name.clone());
            let measured = self.measure(work, &name, clients, stored).await;
            drop(spinner);
            let measured = measured.map_err(|error| failure(error).at(name))?;
            if self.format.json {
                for (work, value, unit) in &measured {
                    output.json(&json!({ "work": work, "value": value, "unit": unit }))?;
                }
                output.flush()?;
            }
            figures.extend(measured);
        }
        Ok(())
    }

    fn chosen(&self) -> impl Iterator<Item = Work> {
        Work::value_variants().iter().copied().filter(|&work| self.includes(work))
    }

    /// A lower bound, since `latency` also appends for as long as its catch-up lasts.
    fn least_stored_by(&self, work: Work) -> u64 {
        match work {
            Work::Append | Work::Bulk => self.events,
            Work::Latency | Work::FanOut => self.events / LIVE_SHARE,
            Work::Command => self.events / OPERATION_SHARE,
            Work::Read | Work::Drain | Work::Ordered | Work::Load => 0,
        }
    }

    fn includes(&self, work: Work) -> bool {
        let needs_bulk = |work: &Work| !matches!(work, Work::Append | Work::FanOut);
        self.work.is_empty()
            || self.work.contains(&work)
            || work == Work::Bulk && self.work.iter().any(needs_bulk)
    }

    async fn measure(
        &self,
        work: Work,
        name: &str,
        clients: &[Client],
        stored: Workload,
    ) -> anyhow::Result<Vec<Figure>> {
        let (client, many, consumers) = (&clients[0], &clients[..self.clients.into()], &clients[..CONSUMERS]);
        let live_events = self.least_stored_by(work);
        let run =
            |operation| load::run_operations(many.to_vec(), stored, operation, self.events / OPERATION_SHARE);
        let (value, unit) = match work {
            Work::Append => (load::append(many, Workload::new(self.events, self.streams)).await?, RATE),
            Work::Bulk => (load::bulk(client, stored).await?, RATE),
            Work::Read => (load::read(client, stored, CATEGORY).await?, RATE),
            Work::Drain => (load::drain(consumers, stored, CATEGORY, Strategy::RoundRobin).await?, RATE),
            Work::Ordered => (load::drain(consumers, stored, CATEGORY, Strategy::Ordered).await?, RATE),
            Work::FanOut => {
                (load::fan_out(client, many, self.subscribers.into(), live_events).await?, "deliveries/s")
            }
            Work::Load => (run(Operation::Load).await?, "streams/s"),
            Work::Command => (run(Operation::Command).await?, "commands/s"),
            Work::Latency => {
                let mut probe = LatencyProbe::new(client, &clients[1]).await?;
                let (idle, busy) = (probe.idle(live_events).await?, probe.beside_catch_up(stored).await?);
                let figures = |(when, mut delays): (&str, Delays)| {
                    [50, 99].map(|percent| {
                        (format!("{name} {when} p{percent}"), delays.percentile(percent), "ms")
                    })
                };
                return Ok([("idle", idle), ("catching-up", busy)].map(figures).concat());
            }
        };
        Ok(vec![(name.into(), value, unit)])
    }
}

fn failure(error: anyhow::Error) -> Failure {
    error
        .downcast::<leat_client::Error>()
        .map_or_else(|other| Failure::new(Exit::Fault, format!("{other:#}")), Failure::from)
}
