//! How a command fails: what it says, and its exit code.

use std::fmt::Display;
use std::process::ExitCode;

use console::style;
use leat_client::ErrorKind;

use crate::output::advise_as;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Scripts depend on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The reader of stdout has closed the pipe, as `head` does.
    PipeClosed = 0,
    Fault = 1,
    Usage = 2,
    BadInput = 3,
    NotFound = 4,
    Conflict = 5,
    Denied = 6,
    Unavailable = 7,
    /// A change may or may not have been made.
    InDoubt = 8,
    Interrupted = 130,
    Terminated = 143,
}

#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    /// Empty if there is nothing to say.
    cause: String,
    notes: Vec<String>,
}

impl Failure {
    pub fn new(exit: Exit, cause: impl Display) -> Self {
        Self { exit, cause: cause.to_string(), notes: Vec::new() }
    }

    pub fn quiet(exit: Exit) -> Self {
        Self::new(exit, "")
    }

    pub fn is_closed_pipe(&self) -> bool {
        self.exit == Exit::PipeClosed
    }

    /// Says where it happened, such as on which line.
    pub fn at(self, place: impl Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    pub fn note(mut self, note: impl Display) -> Self {
        self.notes.push(note.to_string());
        self
    }

    pub fn report(self) -> ExitCode {
        if !self.cause.is_empty() {
            advise_as(style("error:").red(), &self.cause);
        }
        self.notes.iter().for_each(|note| advise_as(style(" note:").cyan(), note));
        ExitCode::from(self.exit as u8)
    }
}

impl From<leat_client::Error> for Failure {
    fn from(error: leat_client::Error) -> Self {
        use ErrorKind::*;
        let exit = match error.kind() {
            _ if error.may_have_applied() => Exit::InDoubt,
            _ if error.is_retryable() => Exit::Unavailable,
            InvalidArgument | LimitExceeded | Unsupported => Exit::BadInput,
            StreamNotFound | StreamTombstoned | GroupNotFound | IndexNotFound | ProjectionNotFound
            | UserNotFound => Exit::NotFound,
            Conflict | AlreadyExists | FailedPrecondition | Rewound => Exit::Conflict,
            Unauthenticated | PermissionDenied | Tls => Exit::Denied,
            _ => Exit::Fault,
        };
        let tip = match error.kind() {
            GroupNotFound => Some("`leat group list` shows the groups"),
            IndexNotFound => Some("`leat index list` shows the indexes"),
            ProjectionNotFound => Some("`leat projection list` shows the projections"),
            Unauthenticated => Some("log in with --user, and a password in LEAT_PASSWORD or --password-file"),
            Tls => {
                Some("--tls-ca names the authority to trust; a server without a certificate takes no --user")
            }
            _ => None,
        };
        tip.into_iter().fold(Self::new(exit, error), Self::note)
    }
}
