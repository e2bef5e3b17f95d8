//! The program that reads stdout through a pipe: whether it has taken what was written, and whether it has gone.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use self::unix::{closed, is_closed, stdout_is_pipe, wait_until_taken};
#[cfg(windows)]
pub use self::windows::{closed, is_closed, stdout_is_pipe, wait_until_taken};
