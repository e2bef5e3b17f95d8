//! `leat group consume`.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use leat_client::{Client, Delivery, Session, Update};
use tokio::time::{MissedTickBehavior, interval};

use super::Named;
use super::handler::{Handler, Outcome};
use crate::failure::{Exit, Failure, Result};
use crate::line::Printed;
use crate::output::{advise, to_json, warn};
use crate::read::warn_of_outage;
use crate::{interrupt, pipe};

const DEFAULT_WINDOW: u32 = 100;
/// How often the ack timeout of held events is extended. No group's timeout is shorter than twice this.
const EXTENSION_PAUSE: Duration = Duration::from_millis(250);
/// The length of each extension. If this process freezes, its events go to other consumers after this long.
const EXTENSION: Duration = Duration::from_secs(30);

#[derive(Args)]
#[command(after_help = "Examples:
  leat group consume '$idx-ce-order' billing --count 10
  leat group consume '$idx-ce-order' billing --exec ./send-invoice")]
pub struct Consume {
    #[command(flatten)]
    group: Named,

    /// Run this shell command for each event, with the event on its stdin; exit code 0 acks it, any other retries it
    #[arg(long, env = "LEAT_EXEC", value_name = "COMMAND", value_parser = command, hide_env_values = true)]
    exec: Option<String>,

    /// Stop after acking exactly this many events
    #[arg(long, env = "LEAT_COUNT", value_name = "N")]
    count: Option<u64>,

    /// The most events to hold that are not yet acked [default: 100, or 1 with --exec]
    #[arg(long, env = "LEAT_WINDOW", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    window: Option<u32>,

    /// This consumer's name in `leat group info`
    #[arg(long, env = "LEAT_CONSUMER", value_name = "NAME", default_value = "leat")]
    consumer: String,
}

fn command(text: &str) -> anyhow::Result<String> {
    ensure!(!text.trim().is_empty(), "an empty command would ack every event");
    Ok(text.to_owned())
}

impl Consume {
    pub async fn run(self, client: &Client) -> Result<()> {
        let interrupt = interrupt::listen()?;
        let mut session = client.session();
        let consume = leat_client::Consume::new(&self.group.source, &self.group.name);
        session.add(consume.window(self.window()).name(&self.consumer));
        let outcome = self.consume(&mut session, interrupt).await;
        // This hands back the events that were not acked, and counts no retry for them.
        match session.close().await {
            Err(error) if error.may_have_applied() => Err(Failure::from(error)),
            _ => outcome,
        }
    }

    /// Events that this consumer will not get to soon are better left to others.
    fn window(&self) -> u32 {
        let window = self.window.unwrap_or(if self.exec.is_some() { 1 } else { DEFAULT_WINDOW });
        let count = self.count.and_then(|count| u32::try_from(count).ok());
        count.unwrap_or(u32::MAX).clamp(1, window)
    }

    async fn consume(&self, session: &mut Session, mut interrupt: BoxFuture<'static, Failure>) -> Result<()> {
        let mut events = HeldEvents::new(Handler::new(self.exec.as_deref()), self.count);
        let mut closed = pipe::closed();
        let mut extensions = interval(EXTENSION_PAUSE);
        extensions.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_suspended = false;
        // Once this is set, the events in the handler are finished, and no others are begun.
        let mut ending = None;
        loop {
            if events.is_idle() {
                if events.acks_left == 0 {
                    return Ok(());
                }
                if let Some(outcome) = ending {
                    return outcome;
                }
                events.begin()?;
            }
            let update = tokio::select! {
                biased;
                failure = &mut interrupt, if ending.is_none() => {
                    ending = Some(Err(failure));
                    continue;
                }
                () = &mut closed, if ending.is_none() => {
                    ending = Some(Err(Failure::quiet(Exit::PipeClosed)));
                    continue;
                }
                _ = extensions.tick() => {
                    events.extend();
                    continue;
                }
                update = session.next(), if ending.is_none() => update,
                outcome = events.outcome() => {
                    match outcome? {
                        Outcome::Handled => events.ack(),
                        // Ctrl-C also reaches the command, which is not the event's fault.
                        Outcome::Failed { .. } if ending.is_some() => {}
                        Outcome::Failed { reason } => events.retry(&reason),
                    }
                    continue;
                }
            };
            match update {
                Some(Ok(Update::Delivery(_, delivery))) => events.waiting.push_back(delivery),
                Some(Ok(Update::CaughtUp(_))) => {
                    if is_suspended || self.count.is_none() {
                        advise(format_args!("Joined {}", self.group));
                    }
                    is_suspended = false;
                }
                Some(Ok(Update::Suspended(_, error))) => {
                    if !is_suspended {
                        warn(format_args!("{error}; trying again"));
                    }
                    is_suspended = true;
                    events.lose();
                }
                Some(Ok(Update::Interrupted(error))) => {
                    warn_of_outage(&error);
                    events.lose();
                }
                Some(Ok(Update::Ended(_, error)) | Err(error)) => ending = Some(Err(error.into())),
                Some(Ok(_)) => {}
                None => ending = Some(Ok(())),
            }
        }
    }
}

/// The events that this consumer has been given and has not settled.
struct HeldEvents {
    handler: Handler,
    waiting: VecDeque<Delivery>,
    in_handler: Vec<Delivery>,
    handling: Option<BoxFuture<'static, Result<Outcome>>>,
    /// Whether the group has taken back the events that are in the handler.
    are_lost: bool,
    acks_left: u64,
}

impl HeldEvents {
    fn new(handler: Handler, count: Option<u64>) -> Self {
        Self {
            handler,
            waiting: VecDeque::new(),
            in_handler: Vec::new(),
            handling: None,
            are_lost: false,
            acks_left: count.unwrap_or(u64::MAX),
        }
    }

    fn is_idle(&self) -> bool {
        self.handling.is_none()
    }

    /// Gives the handler the next events, if any are waiting.
    fn begin(&mut self) -> Result<()> {
        let wanted = usize::try_from(self.acks_left).unwrap_or(usize::MAX);
        let count = self.waiting.len().min(self.handler.batch_max()).min(wanted);
        if count > 0 {
            self.in_handler = self.waiting.drain(..count).collect();
            self.are_lost = false;
            let lines = self.in_handler.iter().map(line).collect::<Result<_>>()?;
            self.handling = Some(self.handler.clone().handle(lines).boxed());
        }
        Ok(())
    }

    /// Waits for ever while the handler is idle. Cancel-safe.
    async fn outcome(&mut self) -> Result<Outcome> {
        let Some(handling) = &mut self.handling else { return std::future::pending().await };
        let outcome = handling.await;
        self.handling = None;
        outcome
    }

    fn ack(&mut self) {
        self.acks_left -= self.in_handler.len() as u64;
        self.in_handler.drain(..).for_each(Delivery::ack);
    }

    fn retry(&mut self, reason: &str) {
        for delivery in self.in_handler.drain(..) {
            warn(format_args!("{}: {reason}", describe(&delivery)));
            delivery.retry(reason);
        }
    }

    fn extend(&self) {
        for delivery in self.in_handler.iter().chain(&self.waiting) {
            delivery.extend(EXTENSION);
        }
    }

    /// Call this when the consumer has dropped out of its group, which will deliver all its events again.
    fn lose(&mut self) {
        self.waiting.clear();
        if let Some(delivery) = self.in_handler.first()
            && !self.are_lost
        {
            warn(format_args!("{} is still being handled, and may be delivered again", describe(delivery)));
        }
        self.are_lost = true;
    }
}

fn line(delivery: &Delivery) -> Result<String> {
    let mut line = Printed::new(&delivery.entry);
    line.retry_count = Some(delivery.retry_count).filter(|&count| count > 0);
    to_json(&line)
}

fn describe(delivery: &Delivery) -> String {
    format!("revision {} of {}", delivery.entry.event.revision, delivery.entry.event.stream)
}
