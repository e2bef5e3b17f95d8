//! Windows does not tell a writer that the reader has gone, so a command finds that out at its next write.

use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};

pub fn stdout_is_pipe() -> bool {
    winapi_util::file::typ(io::stdout()).is_ok_and(|kind| kind.is_pipe())
}

/// On a pipe, `FlushFileBuffers` blocks until the reader has read all that was written, and fails if it goes first.
pub fn wait_until_taken() -> io::Result<()> {
    File::from(io::stdout().as_handle().try_clone_to_owned()?).sync_all()
}

pub fn is_closed() -> bool {
    false
}

pub fn closed() -> BoxFuture<'static, ()> {
    pending().boxed()
}
