//! `leat group list`, once or live.

use std::io;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use console::{Term, truncate_str};
use leat_client::{Client, GroupInfo};

use super::view;
use crate::failure::Result;
use crate::interrupt;
use crate::output::{Format, Output, advise, printable, unwritable, warn};

/// The server measures rates over a second at least.
const WATCH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct List {
    /// Only the groups on this source
    source: Option<String>,

    /// Show them again every second, until Ctrl-C
    #[arg(long, env = "LEAT_WATCH", value_parser = BoolishValueParser::new())]
    watch: bool,

    #[command(flatten)]
    format: Format,
}

impl List {
    pub async fn run(self, client: &Client, output: &mut Output) -> Result<()> {
        if self.watch {
            return tokio::select! {
                failure = interrupt::listen()? => Err(failure),
                outcome = self.watch(client, output) => outcome,
            };
        }
        let groups = client.groups(self.source.as_deref()).await?;
        if groups.is_empty() && !self.format.json {
            let place = self.source.map(|source| format!(" on {source}")).unwrap_or_default();
            advise(format_args!("There are no groups{place}; `leat group create` makes one"));
            return Ok(());
        }
        self.print(&groups, output)
    }

    fn print(&self, groups: &[GroupInfo], output: &mut Output) -> Result<()> {
        match self.format.json {
            true => groups.iter().try_for_each(|group| output.json(&view::json(group))),
            false => output.line(view::list(groups)),
        }
    }

    async fn watch(&self, client: &Client, output: &mut Output) -> Result<()> {
        // A short timeout, so that old figures are not mistaken for live ones while a call is being retried.
        let client = client.with_timeout(3 * WATCH_PAUSE);
        let mut screen = (output.is_terminal && !self.format.json).then(Screen::new);
        loop {
            match (client.groups(self.source.as_deref()).await, &mut screen) {
                (Err(error), _) if !error.is_retryable() => return Err(error.into()),
                (Err(error), Some(screen)) => {
                    screen.show(&printable(&format!("Trying again: {error}"))).map_err(unwritable)?;
                }
                (Err(error), None) => warn(format_args!("{error}; trying again")),
                (Ok(groups), Some(screen)) => screen.show(&view::list(&groups)).map_err(unwritable)?,
                (Ok(groups), None) => self.print(&groups, output).and_then(|()| output.flush())?,
            }
            output.wait_for(tokio::time::sleep(WATCH_PAUSE)).await?;
        }
    }
}

/// Text that is drawn over its previous version.
struct Screen {
    terminal: Term,
    lines: usize,
}

impl Screen {
    fn new() -> Self {
        Self { terminal: Term::buffered_stdout(), lines: 0 }
    }

    /// A line that wrapped or scrolled away could not be drawn over, so the text is cut to fit.
    fn show(&mut self, text: &str) -> io::Result<()> {
        let (height, width) = self.terminal.size();
        let room = usize::from(height).saturating_sub(1).max(2);
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        if lines.len() > room {
            let hidden = lines.drain(room - 1..).count();
            lines.push(format!("and {hidden} more"));
        }
        self.terminal.clear_last_lines(self.lines)?;
        for line in &lines {
            self.terminal.write_line(&truncate_str(line, width.into(), "…"))?;
        }
        self.lines = lines.len();
        self.terminal.flush()
    }
}
