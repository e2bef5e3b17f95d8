//! Runs a definition on recent events, to show what an index would do with them. Nothing is stored.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::access::Action;
use leat_domain::index::{Evaluation, IndexDefinition};
use leat_domain::{Direction, Event, Source, Start};
use tokio::time::{Instant, timeout};

use super::{Indexes, TURN_WAIT_MAX, failed_check};
use crate::ports::ScriptBatch;
use crate::{Caller, Error, Read};

const EVENTS_DEFAULT: u32 = 100;
const EVENTS_MAX: u32 = 1_000;
/// No more events are read once those so far weigh this much.
const EVENT_BYTES_MAX: usize = 4 << 20;
/// No more events are tried once the scripts have run for this long.
const RUN_TIME_MAX: Duration = Duration::from_secs(10);

impl Indexes {
    /// Tries the newest `limit` events of `source`, or a default number for 0. The results are newest first. As in an
    /// index, nothing after a halt is evaluated.
    pub async fn trial(
        &self,
        caller: &Caller,
        definition: Arc<IndexDefinition>,
        source: Source,
        limit: u32,
    ) -> Result<Vec<(Arc<Event>, Evaluation)>, Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        let count = match limit {
            0 => EVENTS_DEFAULT,
            1..=EVENTS_MAX => limit,
            _ => return Err(Error::InvalidRequest(format!("a trial can have at most {EVENTS_MAX} events"))),
        };
        let read = Read {
            source,
            start: Start::End,
            direction: Direction::Backwards,
            count: count.into(),
            resolve_links: true,
        };
        // The permit comes first, so that calls which wait for one hold no events.
        let _permit = timeout(TURN_WAIT_MAX, self.0.checks.acquire()).await.map_err(|_| Error::Overloaded)?;
        let trial = async { self.evaluate(definition, self.indexable_events(caller, read).await?).await };
        let mut tried =
            timeout(RUN_TIME_MAX + TURN_WAIT_MAX, trial).await.map_err(|_| Error::Overloaded)??;
        tried.reverse();
        Ok(tried)
    }

    /// In the order of the log. The read has the caller's rights, since a script can tell all that it sees.
    async fn indexable_events(&self, caller: &Caller, read: Read) -> Result<Vec<Arc<Event>>, Error> {
        let mut reading = self.0.feed.read(caller, read).await?;
        let (mut events, mut bytes) = (Vec::new(), 0);
        while bytes < EVENT_BYTES_MAX
            && let Some(entries) = reading.next().await?
        {
            for event in entries.iter().map(|entry| entry.resolved()) {
                if event.ordinals.is_some() && bytes < EVENT_BYTES_MAX {
                    bytes += event.weight();
                    events.push(event.clone());
                }
            }
        }
        // Links can name their targets in any order, and more than once.
        events.sort_by_key(|event| event.position);
        events.dedup_by_key(|event| event.position);
        Ok(events)
    }

    /// Without events it still checks the scripts.
    async fn evaluate(
        &self,
        definition: Arc<IndexDefinition>,
        events: Vec<Arc<Event>>,
    ) -> Result<Vec<(Arc<Event>, Evaluation)>, Error> {
        let (mut runner, began) = (self.0.engine.runner(), Instant::now());
        let mut batch = ScriptBatch::alone(definition, events);
        let mut tried = Vec::new();
        loop {
            let answer = runner.evaluate(&batch).await.map_err(failed_check)?.pop().unwrap_or_default();
            let mut results = answer.results.into_iter().peekable();
            for (place, event) in std::mem::take(&mut batch.events).into_iter().enumerate() {
                match results.next_if(|(at, _)| *at == place) {
                    Some((_, halt @ Evaluation::Halt(_))) => {
                        tried.push((event, halt));
                        return Ok(tried);
                    }
                    Some((_, evaluation)) => tried.push((event, evaluation)),
                    None if place < answer.count => tried.push((event, Evaluation::EXCLUDED)),
                    None => batch.events.push(event),
                }
            }
            if batch.events.is_empty() || began.elapsed() >= RUN_TIME_MAX {
                return Ok(tried);
            }
        }
    }
}
