//! A dry run: a script on real events, with the rights of its caller. It stores nothing.

use std::time::Duration;

use leat_domain::Position;
use leat_domain::projection::{
    Emitted, Fault, LOG_LINES_KEPT, Next, OutputFacts, Partition, Projection, Run, Save, Selection, Status,
    Step,
};
use tokio::time::Instant;
use uuid::Uuid;

use super::reader::Reader;
use super::rights::Rights;
use super::workers::Workers;
use crate::{Error, Feed};

/// It begins nothing new after this long, or once its states and its output are this large.
const TIME_MAX: Duration = Duration::from_secs(5);
const BYTES_MAX: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Trial {
    pub handled: u64,
    /// It has seen the log up to here.
    pub position: Position,
    /// It has reached the end of the log.
    pub is_complete: bool,
    /// Sorted by name.
    pub partitions: Vec<(String, Partition)>,
    pub emitted: Vec<Emitted>,
    pub log: Vec<String>,
    pub fault: Option<Fault>,
}

/// The projection must have an end.
pub(super) async fn run(
    feed: &Feed,
    workers: &Workers,
    rights: Rights,
    projection: Projection,
    mut wanted: usize,
) -> Result<Trial, Error> {
    let selection = match projection.query.declared.clone().and_then(|declared| Selection::of(&declared)) {
        Ok(selection) => selection,
        Err(fault) => return Ok(Trial { fault: Some(fault), ..Trial::default() }),
    };
    let mut reader = Reader::new(feed, rights.clone(), selection, projection.progress.position);
    let (mut run, mut trial) = (Run::new(projection, Vec::new()), Trial::default());
    let (began, mut bytes) = (Instant::now(), 0);
    while run.projection().status() == Status::Running
        && began.elapsed() < TIME_MAX
        && bytes + run.bytes() < BYTES_MAX
    {
        let mut step = match run.next() {
            Next::Read if wanted == 0 => break,
            Next::Read => {
                let mut page = reader.next().await?;
                let unwanted = page.inputs.get(wanted).and_then(|input| input.position().previous());
                page.inputs.truncate(wanted);
                wanted -= page.inputs.len();
                run.accept(page.inputs, unwanted.unwrap_or(page.through));
                Step::default()
            }
            Next::Load(names) => {
                let none = vec![None; names.len()];
                run.learn(names, none);
                continue;
            }
            Next::Script(job) => {
                let Some(step) = run.plan(job.task, workers.run(&job).await?) else { continue };
                step
            }
        };
        match check(&run, &step, &rights).await {
            Ok(()) => {}
            Err(error) if Rights::is_refusal(&error) => match run.refuse(&step, error.to_string()) {
                Some(failing) => step = failing,
                None => continue,
            },
            Err(error) => return Err(error),
        }
        bytes += step.emitted.iter().map(|event| event.data.len() + event.metadata.len()).sum::<usize>();
        trial.emitted.extend(step.emitted.iter().cloned());
        trial.log.extend(step.log.iter().cloned());
        trial.log.drain(..trial.log.len().saturating_sub(LOG_LINES_KEPT));
        run.apply(step);
    }
    let mut partitions = Vec::from_iter(run.unsaved().clone());
    partitions.sort_by(|a, b| a.0.cmp(&b.0));
    let projection = run.projection();
    Ok(Trial {
        handled: projection.progress.handled,
        position: projection.progress.position,
        is_complete: projection.status() == Status::Completed,
        partitions,
        fault: projection.fault.clone(),
        ..trial
    })
}

async fn check(run: &Run, step: &Step, rights: &Rights) -> Result<(), Error> {
    if let Save::Write(mut write) = run.save(step, &OutputFacts::default(), Uuid::new_v4())? {
        rights.authorize(&mut write).await?;
        write.validate(None)?;
    }
    Ok(())
}
