//! `leat group consume`.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use leat_client::{Client, Delivery, Session, Update};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::interval;

use super::Named;
use crate::failure::{Exit, Failure, Result};
use crate::interrupt;
use crate::line::Printed;
use crate::output::{Output, advise, warn};
use crate::read::warn_of_outage;

/// No group's ack timeout is shorter than twice this.
const EXTENSION_PAUSE: Duration = Duration::from_millis(250);
/// If this process freezes, its events go to other consumers after so long.
const EXTENSION: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Consume {
    #[command(flatten)]
    group: Named,

    /// Stop after printing and acking exactly this many events
    #[arg(long, env = "LEAT_COUNT", value_name = "N")]
    count: Option<u64>,

    /// The most events to hold that are not yet acked
    #[arg(long, env = "LEAT_WINDOW", value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    window: u32,

    /// This consumer's name in `leat group info`
    #[arg(long, env = "LEAT_CONSUMER", value_name = "NAME", default_value = "leat")]
    consumer: String,
}

impl Consume {
    pub async fn run(self, client: &Client) -> Result<()> {
        let interrupt = interrupt::listen()?;
        // Events that it will not print are better left to other consumers.
        let window =
            self.count.and_then(|count| u32::try_from(count).ok()).unwrap_or(u32::MAX).clamp(1, self.window);
        let mut session = client.session();
        session.add(
            leat_client::Consume::new(&self.group.source, &self.group.name)
                .window(window)
                .name(&self.consumer),
        );
        let outcome = self.print(&mut session, interrupt).await;
        match session.close().await {
            Err(error) if error.may_have_applied() => Err(Failure::from(error)),
            _ => outcome,
        }
    }

    async fn print(&self, session: &mut Session, mut interrupt: BoxFuture<'static, Failure>) -> Result<()> {
        let (mut left, mut printer, mut ticks) = (self.count, Printer::default(), interval(EXTENSION_PAUSE));
        // It is told only once all that came before it is printed.
        let (mut ending, mut is_suspended) = (None, false);
        loop {
            if left == Some(0) {
                ending.get_or_insert(Ok(()));
            }
            if let Some(outcome) = ending.take_if(|_| printer.is_idle()) {
                return outcome;
            }
            let update = tokio::select! {
                biased;
                failure = &mut interrupt, if ending.is_none() => {
                    ending = Some(Err(failure));
                    continue;
                }
                update = session.next(), if ending.is_none() => update,
                printed = printer.advance(), if !printer.is_idle() => {
                    printed?;
                    continue;
                }
                _ = ticks.tick() => {
                    printer.extend();
                    continue;
                }
            };
            match update {
                Some(Ok(Update::Delivery(_, delivery))) => {
                    printer.waiting.push(delivery);
                    left = left.map(|left| left - 1);
                }
                Some(Ok(Update::CaughtUp(_)))
                    if std::mem::take(&mut is_suspended) || self.count.is_none() =>
                {
                    advise(format_args!("Joined {}", self.group));
                }
                Some(Ok(Update::Suspended(_, error))) if !std::mem::replace(&mut is_suspended, true) => {
                    warn(format_args!("{error}; trying again"));
                }
                Some(Ok(Update::Interrupted(error))) => warn_of_outage(&error),
                Some(Ok(Update::Ended(_, error)) | Err(error)) => ending = Some(Err(error.into())),
                Some(Ok(_)) => {}
                None => ending = Some(Ok(())),
            }
        }
    }
}

/// Writes on another thread, so that events which wait for a slow pipe can be kept from timing out.
#[derive(Default)]
struct Printer {
    waiting: Vec<Delivery>,
    batch: Arc<Vec<Delivery>>,
    writing: Option<JoinHandle<Result<()>>>,
}

impl Printer {
    fn is_idle(&self) -> bool {
        self.writing.is_none() && self.waiting.is_empty()
    }

    /// Prints a batch, and acks it once its lines have left this process. Cancel-safe.
    async fn advance(&mut self) -> Result<()> {
        let writing = self.writing.get_or_insert_with(|| {
            self.batch = Arc::new(std::mem::take(&mut self.waiting));
            let batch = self.batch.clone();
            spawn_blocking(move || write(&batch))
        });
        writing.await.map_err(|error| Failure::new(Exit::Fault, error))??;
        self.writing = None;
        Arc::into_inner(std::mem::take(&mut self.batch)).into_iter().flatten().for_each(Delivery::ack);
        Ok(())
    }

    fn extend(&self) {
        self.batch.iter().chain(&self.waiting).for_each(|delivery| delivery.extend(EXTENSION));
    }
}

fn write(batch: &[Delivery]) -> Result<()> {
    let mut output = Output::new();
    for delivery in batch {
        let mut line = Printed::new(&delivery.entry);
        line.retry_count = Some(delivery.retry_count).filter(|&count| count > 0);
        output.json(&line)?;
    }
    output.flush()
}
