//! The worker's side. One thread reads requests, one runs the scripts and answers, and one watches the clock. The first
//! and the last can end the process however stuck a script is.

use std::io::{self, Read, Write};
use std::process::{self, ExitCode};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use cpu_time::ProcessTime;
use leat_app::ports::ScriptError;

use crate::batch::{Evaluator, Progress};
use crate::limits::STACK_BYTES;
use crate::protocol::{GREETING, Message, Reply, decode, encode};
use crate::{engine_error, projection};

/// How often the watcher looks at a script that has not finished.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Well above the scripts' stack limit, so that QuickJS notices an overflow before the system does.
const THREAD_STACK_BYTES: usize = 8 * STACK_BYTES;

/// A worker's main function. The process must exit when this returns, since a script may still be running.
pub fn run_worker() -> ExitCode {
    // Without its other threads, a worker would leave the server waiting.
    std::panic::set_hook(Box::new(|_| process::exit(101)));
    match serve() {
        // The input also ends when the server is killed, and so cannot kill its workers.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn serve() -> io::Result<()> {
    io::stdout().write_all(GREETING.as_bytes())?;
    let (requests, inbox) = mpsc::channel();
    let progress = Progress::default();
    let watched = progress.clone();
    thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(move || answer(inbox, &progress))?;
    thread::Builder::new().spawn(move || watch(&watched))?;
    let mut input = io::stdin().lock();
    loop {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        input.read_exact(&mut body)?;
        requests.send(decode(&body).map_err(io::Error::other)?).map_err(io::Error::other)?;
    }
}

fn answer(requests: Receiver<Message<'static>>, progress: &Progress) {
    let mut evaluator = Evaluator::default();
    for request in requests {
        let (outcome, lacked_memory) = match &request {
            Message::Index(request) => (evaluator.evaluate(request, progress), evaluator.lacked_memory()),
            Message::Projection(request) => match projection::project(request, progress) {
                Ok(lacked_memory) => (Ok(Vec::new()), lacked_memory),
                Err(error) => (Err(error), false),
            },
        };
        drop(request);
        let (is_last, projected) = (outcome.is_err(), progress.lock().take_projected());
        send(&Reply { outcome, projected, lacked_memory, is_last });
    }
}

/// Ends the process once one script has used up its processor time, which does not advance while it waits for a core.
fn watch(progress: &Progress) {
    let (mut task, mut began) = (0, ProcessTime::now());
    loop {
        thread::sleep(WATCH_INTERVAL);
        // Held until the exit, so that the scripts' thread cannot answer too.
        let mut state = progress.lock();
        if state.task != task {
            (task, began) = (state.task, ProcessTime::now());
        } else if let Some(outcome) = state.give_up_after(began.elapsed()) {
            send(&Reply { outcome, projected: state.take_projected(), lacked_memory: false, is_last: true });
        }
    }
}

/// Exits after the last reply.
fn send(reply: &Reply) {
    let write = |frame: Vec<u8>| {
        let mut output = io::stdout().lock();
        output.write_all(&frame).and_then(|()| output.flush()).map_err(engine_error)
    };
    let sent: Result<(), ScriptError> = encode(reply).and_then(write);
    if reply.is_last || sent.is_err() {
        process::exit(i32::from(sent.is_err()));
    }
}
