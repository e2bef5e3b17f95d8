use std::time::Duration;
use std::{io, thread};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread};
use tokio::sync::oneshot;

/// The system gives no signal when a pipe becomes empty, so it is polled, with pauses that grow between these bounds.
const PAUSE_MIN: Duration = Duration::from_micros(10);
const PAUSE_MAX: Duration = Duration::from_millis(20);

pub fn stdout_is_pipe() -> bool {
    stdout_type() == FileType::Fifo
}

/// Blocks until the reader has read all that was written. Fails with `BrokenPipe` if it leaves some unread.
pub fn wait_until_taken() -> io::Result<()> {
    let mut pause = PAUSE_MIN;
    let mut is_closed = false;
    // This is checked once more after a close, since a reader may take the last bytes and exit at once.
    while ioctl_fionread(io::stdout())? > 0 {
        if is_closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        is_closed = closes_within(Some(pause))?;
        pause = PAUSE_MAX.min(pause + pause / 2);
    }
    Ok(())
}

pub fn is_closed() -> bool {
    can_be_closed() && closes_within(Some(Duration::ZERO)).unwrap_or(false)
}

/// Completes when the reader closes its end. For a file or a terminal it never does.
pub fn closed() -> BoxFuture<'static, ()> {
    let (sender, receiver) = oneshot::channel();
    if can_be_closed() {
        // Not `spawn_blocking`: the runtime would wait for that thread when the command ends.
        thread::spawn(move || {
            while let Ok(is_closed) = closes_within(None) {
                if is_closed {
                    _ = sender.send(());
                    break;
                }
            }
        });
    }
    async {
        if receiver.await.is_err() {
            pending().await
        }
    }
    .boxed()
}

/// Some shells and runtimes connect programs with a socket.
fn can_be_closed() -> bool {
    matches!(stdout_type(), FileType::Fifo | FileType::Socket)
}

fn stdout_type() -> FileType {
    fstat(io::stdout()).map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode))
}

/// Whether the reader closes stdout within `wait`. A signal can end the wait early.
fn closes_within(wait: Option<Duration>) -> io::Result<bool> {
    let stdout = io::stdout();
    let wait = wait.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
    // With no event asked for, `poll` reports only an error or a hang-up.
    match poll(&mut [PollFd::new(&stdout, PollFlags::empty())], wait.as_ref()) {
        Ok(ready) => Ok(ready > 0),
        Err(Errno::INTR) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
