//! `leat group consume`.

use clap::Args;
use futures_util::{FutureExt, StreamExt};
use leat_client::{Client, Delivery, Session, Update};

use super::Named;
use crate::failure::{Failure, Result};
use crate::interrupt;
use crate::line::Printed;
use crate::output::{Output, advise};
use crate::read::warn_of_outage;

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
    pub async fn run(self, client: &Client, output: &mut Output) -> Result<()> {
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
        let outcome = tokio::select! {
            biased;
            failure = interrupt => Err(failure),
            outcome = self.print(&mut session, output) => outcome,
        };
        let closing = session.close().await;
        match closing {
            Err(error) if error.may_have_applied() => Err(Failure::from(error)),
            _ => outcome,
        }
    }

    /// It waits only when every event that it has printed is acked, so it can be dropped at any wait.
    async fn print(&self, session: &mut Session, output: &mut Output) -> Result<()> {
        let (mut left, mut printed) = (self.count, Vec::new());
        let outcome = loop {
            if left == Some(0) {
                break Ok(());
            }
            let update = match session.next().now_or_never() {
                Some(update) => update,
                None => {
                    ack(&mut printed, output)?;
                    session.next().await
                }
            };
            match update {
                Some(Ok(Update::Delivery(_, delivery))) => {
                    let mut line = Printed::new(&delivery.entry);
                    line.retry_count = Some(delivery.retry_count).filter(|&count| count > 0);
                    output.json(&line)?;
                    printed.push(delivery);
                    left = left.map(|left| left - 1);
                    if printed.len() >= self.window as usize {
                        ack(&mut printed, output)?;
                    }
                }
                Some(Ok(Update::CaughtUp(_))) if self.count.is_none() => {
                    advise(format_args!("Joined {}", self.group));
                }
                Some(Ok(Update::Interrupted(error))) => warn_of_outage(&error),
                Some(Ok(Update::Ended(_, error)) | Err(error)) => break Err(error.into()),
                Some(Ok(_)) => {}
                None => break Ok(()),
            }
        };
        ack(&mut printed, output).and(outcome)
    }
}

/// An event is acked only once its line has left this process.
fn ack(printed: &mut Vec<Delivery>, output: &mut Output) -> Result<()> {
    output.flush()?;
    printed.drain(..).for_each(Delivery::ack);
    Ok(())
}
