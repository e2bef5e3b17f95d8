//! A password, from a file, a variable or the keyboard. No flag takes one, since other users of a machine
//! can see a command line.

use std::env::{self, VarError};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use console::Term;

use crate::output::printable;
use crate::values::only_line;

#[derive(Clone, Copy, PartialEq)]
pub enum Password {
    Current,
    New,
}

impl Password {
    pub fn read(self, file: Option<&Path>, user: &str) -> Result<String> {
        let (variable, flag, what) = match self {
            Self::Current => ("LEAT_PASSWORD", "--password-file", "Password"),
            Self::New => ("LEAT_NEW_PASSWORD", "--new-password-file", "New password"),
        };
        match (file, env::var(variable)) {
            (Some(path), _) => {
                let read = || anyhow::Ok(only_line(&fs::read_to_string(path)?)?.to_owned());
                read().with_context(|| format!("cannot use {flag} ({variable}_FILE) {}", path.display()))
            }
            (None, Ok(text)) => {
                Ok(only_line(&text).with_context(|| format!("cannot use {variable}"))?.to_owned())
            }
            (None, Err(VarError::NotUnicode(_))) => bail!("{variable} is not UTF-8"),
            (None, Err(VarError::NotPresent)) if Term::stderr().is_term() => {
                let typed = ask(&format!("{what} of {}: ", printable(user)))?;
                ensure!(self == Self::Current || typed == ask("Once more: ")?, "the two passwords differ");
                Ok(typed)
            }
            (None, Err(VarError::NotPresent)) => {
                bail!("user {user} needs a {}: set {variable}, or give {flag}", what.to_lowercase())
            }
        }
    }
}

fn ask(prompt: &str) -> Result<String> {
    Term::stderr().write_str(prompt)?;
    Term::stderr().read_secure_line().context("cannot read the password")
}
