//! The worker's side. One thread runs the scripts. The main thread talks to the server and watches that thread, so
//! that it can end the process however stuck a script is.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use leat_app::ports::ScriptError;
use leat_domain::Event;
use leat_domain::index::{Evaluation, FailureCause, IndexDefinition, IndexError};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;

use crate::protocol::{Reply, Setup, decode, encode};
use crate::sandbox::Sandbox;
use crate::{STACK_BYTES, engine_error};

/// After this long, the worker replies with the evaluations that it has so far, so that a slow build saves its
/// progress.
const BATCH_TIME: Duration = Duration::from_millis(250);
/// How often the main thread looks at a script that has not finished.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Well above the scripts' stack limit, so that QuickJS notices an overflow before the system does.
const THREAD_STACK_BYTES: usize = 8 * STACK_BYTES;

/// A worker's main function. The process must exit when this returns, since a script may still be running.
pub fn run_worker() -> ExitCode {
    let Ok(input) = io::stdin().as_fd().try_clone_to_owned() else { return ExitCode::FAILURE };
    let mut socket = UnixStream::from(input);
    match serve(&mut socket) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = send(&mut socket, &Err(error));
            ExitCode::FAILURE
        }
    }
}

fn serve(socket: &mut UnixStream) -> Result<(), ScriptError> {
    let scripts = ScriptThread::start(receive(socket)?)?;
    let over_limit = format!("more than {:?} of processor time", scripts.time_limit);
    if let Task::OutOfTime { .. } = scripts.await_task()? {
        let cause = format!("compiling them used {over_limit}");
        return Err(ScriptError::Refused(IndexError::Script { script: "each script".into(), cause }));
    }
    send(socket, &Ok(Vec::new()))?;
    loop {
        let events: Vec<Event> = receive(socket)?;
        scripts.batches.send(events).map_err(engine_error)?;
        let task = scripts.await_task()?;
        let mut evaluations = std::mem::take(&mut *scripts.evaluations.lock());
        if let Task::OutOfTime { evaluated } = task {
            // The slow event may have finished in the meantime.
            evaluations.truncate(evaluated);
            evaluations
                .push(Evaluation::Halt(FailureCause::new(None, &format!("the scripts used {over_limit}"))));
            return send(socket, &Ok(evaluations));
        }
        send(socket, &Ok(evaluations))?;
    }
}

fn receive<T: DeserializeOwned>(socket: &mut UnixStream) -> Result<T, ScriptError> {
    let mut length = [0; 4];
    socket.read_exact(&mut length).map_err(engine_error)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut body).map_err(engine_error)?;
    decode(&body)
}

fn send(socket: &mut UnixStream, reply: &Reply) -> Result<(), ScriptError> {
    socket.write_all(&encode(reply)?).map_err(engine_error)
}

/// The current batch's evaluations so far. They are shared, so the main thread can send them even if a script is stuck.
#[derive(Clone, Default)]
struct Evaluations(Arc<Mutex<Vec<Evaluation>>>);

impl Evaluations {
    fn lock(&self) -> MutexGuard<'_, Vec<Evaluation>> {
        self.0.lock().expect("nothing panics while it holds the evaluations")
    }
}

/// How the compilation or a batch ended.
enum Task {
    Finished,
    /// `evaluated` events were evaluated, and the next one has used up its processor time.
    OutOfTime {
        evaluated: usize,
    },
}

struct ScriptThread {
    server_pid: u32,
    time_limit: Duration,
    batches: Sender<Vec<Event>>,
    /// One message when the scripts are compiled, and one after each batch.
    finished: Receiver<Result<(), ScriptError>>,
    evaluations: Evaluations,
}

impl ScriptThread {
    fn start(Setup { server_pid, limits, definition }: Setup) -> Result<Self, ScriptError> {
        let definition = Arc::new(IndexDefinition::from_json(&definition).map_err(engine_error)?);
        let (batches, inbox) = mpsc::channel::<Vec<Event>>();
        let (report, finished) = mpsc::channel();
        let evaluations = Evaluations::default();
        let reached = evaluations.clone();
        let work = move || match Sandbox::new(limits, definition) {
            Err(refusal) => _ = report.send(Err(refusal)),
            Ok(mut sandbox) => {
                _ = report.send(Ok(()));
                for events in inbox {
                    _ = report.send(evaluate_batch(&mut sandbox, events, &reached));
                }
            }
        };
        thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(work).map_err(engine_error)?;
        Ok(Self { server_pid, time_limit: limits.processor_time, batches, finished, evaluations })
    }

    /// Waits for the compilation or the batch under way.
    fn await_task(&self) -> Result<Task, ScriptError> {
        let mut evaluated = 0;
        let mut event_began = processor_time();
        loop {
            match self.finished.recv_timeout(WATCH_INTERVAL) {
                Ok(outcome) => return outcome.map(|()| Task::Finished),
                Err(RecvTimeoutError::Disconnected) => return Err(engine_error("its thread has panicked")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            // A server that was killed could not kill its workers.
            if parent_id() != self.server_pid {
                return Err(engine_error("the server is gone"));
            }
            let evaluated_now = self.evaluations.lock().len();
            if evaluated_now > evaluated {
                evaluated = evaluated_now;
                event_began = processor_time();
            } else if processor_time().saturating_sub(event_began) > self.time_limit {
                return Ok(Task::OutOfTime { evaluated });
            }
        }
    }
}

fn evaluate_batch(
    sandbox: &mut Sandbox,
    events: Vec<Event>,
    evaluations: &Evaluations,
) -> Result<(), ScriptError> {
    let began = Instant::now();
    for event in events {
        let evaluation = sandbox.evaluate(event)?;
        let is_halt = matches!(evaluation, Evaluation::Halt(_));
        evaluations.lock().push(evaluation);
        if is_halt || began.elapsed() > BATCH_TIME {
            break;
        }
    }
    Ok(())
}

/// The processor time that this process has used. It does not advance while the process waits for a core.
fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
