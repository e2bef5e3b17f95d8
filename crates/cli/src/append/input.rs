//! The events to append, read in batches on a thread of their own.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::{mem, thread};

use anyhow::ensure;
use indicatif::ProgressBar;
use leat_client::NewEvent;
use tokio::sync::mpsc;

use crate::failure::{Exit, Failure, Result};
use crate::line::{Names, Typed};
use crate::output::{advise, progress};

/// Room for the largest event in base64, and under what one request may be.
const LINE_BYTES_MAX: usize = 24 << 20;
/// A batch ends with the line that reaches either.
const BATCH_EVENTS: usize = 1_000;
const BATCH_BYTES: usize = 1 << 20;

pub struct Line {
    pub event: NewEvent,
    pub stream: String,
    /// From 1, blank lines included.
    pub number: u64,
    /// How many bytes of the input lie before its end.
    pub end: u64,
}

/// Never empty.
pub type Lines = Vec<Line>;

/// A failure comes after every line before it, and is the last item.
pub type Batches = mpsc::Receiver<Result<Lines>>;

pub enum Input {
    Flags(Line),
    Lines(Reader),
}

pub struct Reader {
    file: BufReader<File>,
    /// Only a regular file has one.
    length: Option<u64>,
    names: Names,
    is_one_stream: bool,
    first_stream: Option<String>,
    number: u64,
    end: u64,
    text: Vec<u8>,
}

impl Input {
    pub fn one(typed: Typed, names: &Names) -> Result<Self> {
        let (event, stream) = typed.into_event(names).map_err(|error| Failure::new(Exit::Usage, error))?;
        Ok(Self::Flags(Line { event, stream, number: 1, end: 0 }))
    }

    pub fn open(path: Option<&Path>, names: Names, is_one_stream: bool) -> Result<Self> {
        let path = path.filter(|&path| path != "-");
        let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let file = path.map_or_else(stdin, File::open).map_err(|error| {
            let name = path.unwrap_or("stdin".as_ref()).display();
            Failure::new(Exit::BadInput, error).at(format_args!("cannot read {name}"))
        })?;
        Ok(Self::Lines(Reader {
            length: file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len()),
            file: BufReader::with_capacity(BATCH_BYTES, file),
            names,
            is_one_stream,
            first_stream: None,
            number: 0,
            end: 0,
            text: Vec::new(),
        }))
    }

    /// With a bar whose position is to be that of [`Line::end`].
    pub fn start(self) -> (Batches, ProgressBar) {
        let (sender, batches) = mpsc::channel(1);
        let mut bar = ProgressBar::hidden();
        match self {
            Self::Flags(line) => _ = sender.try_send(Ok(vec![line])),
            Self::Lines(reader) => {
                match reader.file.get_ref().is_terminal() {
                    true => advise("Type one event a line, as JSON, and end with Ctrl-D"),
                    false => bar = progress(reader.length),
                }
                // Not the runtime's thread: it would wait at exit for a read that may never return.
                thread::spawn(move || reader.send_all(&sender));
            }
        }
        (batches, bar)
    }
}

impl Reader {
    fn send_all(mut self, sender: &mpsc::Sender<Result<Lines>>) {
        let mut batch = Lines::new();
        loop {
            let outcome = self.fill(&mut batch);
            if !batch.is_empty() && sender.blocking_send(Ok(mem::take(&mut batch))).is_err() {
                return;
            }
            match outcome {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    let failure =
                        Failure::new(Exit::BadInput, format_args!("line {}: {error:#}", self.number));
                    _ = sender.blocking_send(Err(failure));
                    return;
                }
            }
        }
    }

    /// Whether more may follow. Events from a pipe are not held back for others that have yet to come.
    fn fill(&mut self, batch: &mut Lines) -> anyhow::Result<bool> {
        let full_at = self.end + BATCH_BYTES as u64;
        while self.read_line()? {
            batch.extend(self.parse()?);
            let may_wait = self.length.is_none() && !self.file.buffer().contains(&b'\n');
            if may_wait || batch.len() == BATCH_EVENTS || self.end >= full_at {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_line(&mut self) -> anyhow::Result<bool> {
        self.text.clear();
        self.number += 1;
        let bytes = self.file.by_ref().take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut self.text)?;
        ensure!(
            bytes <= LINE_BYTES_MAX,
            "it is over {} MiB, and an event can be 16 MiB",
            LINE_BYTES_MAX >> 20
        );
        self.end += bytes as u64;
        Ok(bytes > 0)
    }

    fn parse(&mut self) -> anyhow::Result<Option<Line>> {
        let Some(typed) = Typed::parse(&self.text)? else { return Ok(None) };
        let (event, stream) = typed.into_event(&self.names)?;
        if self.is_one_stream {
            let first = self.first_stream.get_or_insert_with(|| stream.clone());
            ensure!(*first == stream, "--expect is for one stream, and this is '{stream}' after '{first}'");
        }
        Ok(Some(Line { event, stream, number: self.number, end: self.end }))
    }
}
