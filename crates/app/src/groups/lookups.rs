//! The questions that measuring groups asks of the log. Each is asked once, however many groups share it.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use leat_domain::{Direction, Offset, Source, StreamName, Timestamp};
use tokio::sync::OnceCell;

use crate::feed::StreamFigures;
use crate::ports::Subset;
use crate::{Backlog, Caller, Error, Feed};

/// Streams in one query.
const STREAMS_AT_ONCE: usize = 1_000;

/// Its answers go stale, so it serves one call. Sources are keyed by name, since a filter changes no answer.
pub(super) struct Lookups<'a> {
    feed: &'a Feed,
    newest: Answers<String, Option<Offset>>,
    backlogs: Answers<(String, Offset), Backlog>,
    last_events: Answers<Offset, Option<Offset>>,
}

impl<'a> Lookups<'a> {
    pub fn new(feed: &'a Feed) -> Self {
        Self { feed, newest: Answers::new(), backlogs: Answers::new(), last_events: Answers::new() }
    }

    /// Answers in bulk what will be asked about these streams: their newest events, and their backlogs from these
    /// offsets on.
    pub async fn prepare(&self, questions: HashSet<(StreamName, Offset)>) -> Result<(), Error> {
        for questions in Vec::from_iter(questions).chunks(STREAMS_AT_ONCE) {
            for ((stream, from), figures) in questions.iter().zip(self.feed.measure_streams(questions).await?)
            {
                let Some(StreamFigures { newest, backlog }) = figures else { continue };
                self.newest.set(stream.to_string(), newest);
                self.backlogs.set((stream.to_string(), *from), backlog);
            }
        }
        Ok(())
    }

    pub async fn newest(&self, source: &Source) -> Result<Option<Offset>, Error> {
        self.newest.get(source.to_string(), self.feed.newest(&Caller::Internal, source)).await
    }

    pub async fn backlog(&self, source: &Source, from: Offset) -> Result<Backlog, Error> {
        self.backlogs
            .get((source.to_string(), from), self.feed.backlog(&Caller::Internal, source, from))
            .await
    }

    /// The position of the last event at or before this one.
    pub async fn last_event_through(&self, position: Offset) -> Result<Option<Offset>, Error> {
        let ask = async {
            let event =
                self.feed.log().peek(&Subset::Log, Offset::ZERO..=position, Direction::Backwards).await?;
            Ok(event.map(|event| event.position.into()))
        };
        self.last_events.get(position, ask).await
    }

    pub fn now(&self) -> Timestamp {
        self.feed.log().now()
    }
}

type Answer<T> = Arc<OnceCell<Result<T, Error>>>;

struct Answers<Question, T>(Mutex<HashMap<Question, Answer<T>>>);

impl<Question: Hash + Eq, T: Clone> Answers<Question, T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// Runs `ask` only if nobody has asked this question yet.
    async fn get(&self, question: Question, ask: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let answer = self.answer(question);
        answer.get_or_init(|| ask).await.clone()
    }

    fn set(&self, question: Question, value: T) {
        _ = self.answer(question).set(Ok(value));
    }

    fn answer(&self, question: Question) -> Answer<T> {
        self.0.lock().expect("nothing panics under this lock").entry(question).or_default().clone()
    }
}
