//! Stdout, stderr and progress bars, and keeping users' text from acting on a terminal.

use std::fmt::{self, Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use console::StyledObject;
use futures_util::future::{BoxFuture, Fuse};
use futures_util::{FutureExt, Stream, StreamExt};
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use serde::Serialize;

use crate::failure::{Exit, Failure, Result};
use crate::pipe;

/// What a pipe holds on Linux.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON for scripts, one object a line
    #[arg(long, env = "LEAT_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

pub struct Output {
    stdout: BufWriter<Stdout>,
    pub is_terminal: bool,
    /// Completes when the reader of stdout has gone. Created at the first wait.
    closed: Option<Fuse<BoxFuture<'static, ()>>>,
}

impl Output {
    pub fn new() -> Self {
        Self {
            stdout: BufWriter::with_capacity(BUFFER_BYTES, io::stdout()),
            is_terminal: io::stdout().is_terminal(),
            closed: None,
        }
    }

    /// For text that is already [`printable`].
    pub fn line(&mut self, line: impl Display) -> Result<()> {
        writeln!(self.stdout, "{line}").map_err(unwritable)
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        self.json_text(&to_json(value)?)
    }

    /// One line of JSON. A terminal gets the same value with more escapes, and anything else the exact bytes.
    pub fn json_text(&mut self, json: &str) -> Result<()> {
        if self.is_terminal { self.line(printable_json(json)) } else { self.line(json) }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.stdout.flush().map_err(unwritable)
    }

    /// The next item. If it is not ready, this waits as [`Output::wait_for`] does.
    pub async fn next_of<S: Stream + Unpin>(&mut self, items: &mut S) -> Result<Option<S::Item>> {
        match items.next().now_or_never() {
            Some(item) => Ok(item),
            None => self.wait_for(items.next()).await,
        }
    }

    /// Flushes stdout and awaits `work`. Fails as soon as the reader of stdout has gone.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        self.flush()?;
        tokio::select! {
            result = work => Ok(result),
            () = self.closed.get_or_insert_with(|| pipe::closed().fuse()) => Err(Failure::quiet(Exit::PipeClosed)),
        }
    }
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Failure::new(Exit::Fault, error))
}

pub fn unwritable(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::quiet(Exit::PipeClosed),
        _ => Failure::new(Exit::Fault, error).at("cannot write to stdout"),
    }
}

/// Prints to stderr. Write errors are ignored, since a closed stderr is no reason to stop.
pub fn advise(advice: impl Display) {
    _ = writeln!(io::stderr(), "{}", printable(&advice.to_string()));
}

pub fn advise_as(label: StyledObject<&str>, advice: &str) {
    _ = writeln!(io::stderr(), "{} {}", label.for_stderr().bold(), printable(advice));
}

pub fn warn(warning: impl Display) {
    advise_as(console::style("warning:").yellow(), &warning.to_string());
}

/// A bar on stderr, or a spinner if the length is unknown. It shows only on a terminal, and goes when dropped.
pub fn progress(length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{wide_bar:.cyan/dim} {percent:>3}%  {msg}{time_left} "),
        None => (ProgressBar::no_length(), "{spinner:.cyan} {msg} in {elapsed} "),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("━╸─");
    let time_left = |state: &ProgressState, text: &mut dyn fmt::Write| {
        if state.pos() > 0 && state.per_sec() > 0.0 {
            _ = write!(text, ", {:#} left", HumanDuration(state.eta()));
        }
    };
    let bar = bar.with_style(style.with_key("time_left", time_left)).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// Such as "1 event" and "2,000 events".
pub fn events(count: u64) -> String {
    format!("{} event{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Control characters, and those that reorder the text around them.
fn acts_on_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with escapes for what a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if acts_on_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// In one line of valid JSON, a tab can only be white space between values. Any other such character can only
/// be inside a string, where an escape means the same.
fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\t' => shown.push(' '),
            _ if acts_on_terminal(character) => _ = write!(shown, "\\u{:04x}", u32::from(character)),
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn text_loses_its_control_characters_and_keeps_the_rest() {
        assert_eq!(printable("é\u{1b}[2J\r\n\u{9b}\u{202e}日"), r"é\u{1b}[2J\r\n\u{9b}\u{202e}日");
    }

    #[test]
    fn json_for_a_terminal_has_the_same_value() {
        let json = "{\"a\u{7f}\":\t\"\\\\\u{9b}2J\u{2066}é\"}";
        let shown = printable_json(json);
        assert_eq!(shown, r#"{"a\u007f": "\\\u009b2J\u2066é"}"#);
        assert_eq!(shown.parse::<Value>().unwrap(), json.parse::<Value>().unwrap());
    }
}
