//! Asking before something is destroyed. Only a person is asked, so that scripts never wait.

use std::io::{self, IsTerminal, Write};

use clap::Args;

use crate::failure::{Exit, Failure, Result};
use crate::output::advise;

#[derive(Args)]
pub struct Confirmation {
    /// Do not ask first; without a terminal nothing is asked anyway
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// `loss` says what will go, or is `None` if nothing will. It runs only if there is someone to ask.
    pub async fn ask(&self, loss: impl Future<Output = Result<Option<String>>>) -> Result<()> {
        if self.yes || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Ok(());
        }
        let Some(loss) = loss.await? else { return Ok(()) };
        advise(loss);
        _ = write!(io::stderr(), "Go on? [y/N] ");
        let mut answer = String::new();
        // An answer that cannot be read is no yes.
        _ = io::stdin().read_line(&mut answer);
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::new(Exit::Interrupted, "not confirmed, so nothing was changed")),
        }
    }
}
