//! Drives one projection: reads, runs its script, and saves.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::CounterNames;
use leat_domain::projection::{
    Fault, Job, Next, OutputFacts, Progress, Projection, Run, Selection, Status, Step,
};
use tokio::sync::mpsc;
use tokio::time::Instant;
use uuid::Uuid;

use super::reader::{Inputs, Reader};
use super::rights::Rights;
use super::saver::Saver;
use super::workers::Workers;
use super::{clearing, stored};
use crate::gate::Gate;
use crate::runtime::{Backoff, Holder};
use crate::{Error, Feed, Log};

/// While a projection is behind or gets no events, it saves this often, unless it has output.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// A projection that has had no event for this long empties its cache.
const CACHE_TIME: Duration = Duration::from_secs(30);
/// The caches of all projections together take one part in this many of the memory budget.
const CACHES_IN_BUDGET: usize = 16;
const PAGES_READ_AHEAD: usize = 2;

pub(super) struct Runner {
    pub name: String,
    pub feed: Feed,
    pub gate: Gate,
    pub workers: Arc<Workers>,
    pub saver: Saver,
}

impl Runner {
    /// Returns when the projection has no more work. It fails only if a commit is in doubt.
    pub async fn run(self) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        while let Err(error) = self.work().await {
            self.saver.pause().await.map_err(|_| error.clone())?;
            if error.is_retryable() || matches!(error, Error::Rewound | Error::Importing | Error::Refused(_))
            {
                tracing::debug!(projection = self.name, %error, "a projection goes back to its last commit");
            } else if backoff.failures().is_multiple_of(100) {
                tracing::error!(projection = self.name, %error, "a projection cannot go on, and keeps trying");
            }
            backoff.pause().await;
        }
        Ok(())
    }

    fn log(&self) -> &Log {
        self.feed.log()
    }

    async fn work(&self) -> Result<(), Error> {
        self.log().check_no_import().await?;
        while let Some(projection) =
            stored::projection(self.log(), &self.name).await?.filter(Projection::has_work)
        {
            let rights = Rights::of(&projection, &self.gate);
            if projection.clearing.is_some() {
                clearing::clear(&self.feed, &self.saver, &rights, projection).await?;
            } else if projection.query.is_undeclared() {
                let declared = self.workers.run(&Job::declare(&projection.query.text)).await?.declared();
                self.saver.save_state(&projection.with_declaration(declared).stored()).await?;
            } else {
                self.project(projection, rights).await?;
            }
        }
        Ok(())
    }

    async fn project(&self, projection: Projection, rights: Rights) -> Result<(), Error> {
        let selection = projection.query.declared.clone().and_then(|declared| Selection::of(&declared));
        let after = projection.progress.position;
        let lines = stored::log_lines(self.log(), &projection).await?;
        let mut run = Run::new(projection, lines);
        let mut reader = match selection {
            Ok(selection) => Reader::new(&self.feed, rights.clone(), selection, after),
            Err(fault) => return self.save(&mut run, Step::failing(fault), &rights).await,
        };
        let (pages, inbox) = mpsc::channel(PAGES_READ_AHEAD);
        // A failure waits its turn behind the pages, so that it cancels no commit.
        let read = async {
            while let Ok(room) = pages.reserve().await {
                let page = reader.next().await;
                let has_failed = page.is_err();
                room.send(page);
                if has_failed {
                    break;
                }
            }
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            never = read => match never {},
            outcome = self.handle(run, &rights, inbox) => outcome,
        }
    }

    async fn handle(
        &self,
        mut run: Run,
        rights: &Rights,
        mut inbox: mpsc::Receiver<Result<Inputs, Error>>,
    ) -> Result<(), Error> {
        let memory = self.log().memory();
        let mut lease = memory.charge(Holder::Projections, 0);
        let (mut saved_at, mut active_at) = (None::<Instant>, Instant::now());
        let (mut is_live, mut has_loaded) = (false, false);
        while run.projection().status() == Status::Running {
            // What was just loaded stays until its job is done.
            if !std::mem::take(&mut has_loaded) {
                let others = memory.used(Holder::Projections).saturating_sub(lease.bytes());
                let room = (memory.budget() / CACHES_IN_BUDGET).saturating_sub(others);
                let is_idle = active_at.elapsed() > CACHE_TIME;
                run.shrink_cache_to(if is_idle { 0 } else { room });
            }
            lease.set(run.bytes());
            let is_due = saved_at.is_none_or(|at| at.elapsed() >= SAVE_INTERVAL);
            let step = match run.next() {
                Next::Read
                    if (is_live && run.has_unsaved_work())
                        || (is_due && run.has_unsaved_position())
                        || run.must_save(&Step::default()) =>
                {
                    Step::default()
                }
                Next::Read => match inbox.recv().await.ok_or(Error::ShuttingDown)? {
                    Ok(page) => {
                        is_live = page.is_live;
                        run.accept(page.inputs, page.through);
                        continue;
                    }
                    Err(error) if Rights::is_refusal(&error) => Step::failing(Fault::new(error)),
                    Err(error) => return Err(error),
                },
                Next::Load(names) => {
                    let partitions = stored::partitions(self.log(), run.projection(), &names).await?;
                    run.learn(names, partitions);
                    has_loaded = true;
                    continue;
                }
                Next::Script(job) => {
                    let outcome = match run.projection().system() {
                        Some(system) => system.handle(&job),
                        None => self.workers.run(&job).await?,
                    };
                    active_at = Instant::now();
                    let Some(step) = run.plan(job.task, outcome) else { continue };
                    if !is_due && !run.must_save(&step) {
                        run.apply(step);
                        continue;
                    }
                    step
                }
            };
            self.save(&mut run, step, rights).await?;
            saved_at = Some(Instant::now());
        }
        Ok(())
    }

    /// If the step's output is refused, the run tries fewer inputs next, or is faulted.
    async fn save(&self, run: &mut Run, mut step: Step, rights: &Rights) -> Result<(), Error> {
        loop {
            let facts = self.look_up(run, &step).await?;
            let saved = async { self.saver.save(run.save(&step, &facts, Uuid::new_v4())?, rights).await };
            match saved.await {
                Ok(()) => break,
                Err(error) if Rights::is_refusal(&error) => match run.refuse(&step, error.to_string()) {
                    Some(failing) => step = failing,
                    None => return Ok(()),
                },
                Err(error) => return Err(error),
            }
        }
        if let Some(fault) = &step.fault {
            // The message may quote an event.
            let position = fault.event.as_ref().map(|event| event.position.0);
            tracing::warn!(projection = self.name, position, line = fault.line, "a projection is faulted");
        }
        run.confirm(step);
        Ok(())
    }

    /// Also checks that the last commit is still there. A failover of the database can lose one that moved no head.
    async fn look_up(&self, run: &Run, step: &Step) -> Result<OutputFacts, Error> {
        let (keys, streams) = (run.projection().keys(), run.output_streams(step));
        let wanted =
            Vec::from_iter(streams.iter().map(|stream| keys.output(stream)).chain([keys.progress()]));
        let mut found = stored::values(self.log(), &wanted).await?;
        if stored::decode::<Progress>(found.pop().flatten().as_ref())? != run.stored() {
            return Err(Error::Rewound);
        }
        let new_streams =
            streams.into_iter().zip(found).filter(|(_, found)| found.is_none()).map(|(stream, _)| stream);
        let mut last_revisions = BTreeMap::new();
        let names =
            CounterNames { streams: step.linked_streams().into_iter().collect(), ..CounterNames::default() };
        if !names.is_empty() {
            let states = self.log().store()?.counters(&names).await?.streams;
            last_revisions.extend(names.streams.into_iter().zip(states.iter().map(|state| state.last)));
        }
        Ok(OutputFacts { new_streams: new_streams.collect(), last_revisions })
    }
}
