//! The events to append, read in batches on a thread of their own.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Seek, SeekFrom};
use std::path::Path;
use std::thread;

use anyhow::ensure;
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use super::earlier::Earlier;
use super::records::Records;
use crate::failure::{Exit, Failure, Result};
use crate::line::{Names, Parsed, Typed};
use crate::output::{advise, progress};

/// A batch ends with the line that reaches either limit.
const BATCH_EVENTS: usize = 1_000;
const BATCH_BYTES: usize = 1 << 20;

pub struct Line {
    pub parsed: Parsed,
    /// The line on which it starts, from 1. In an array, many events can share one.
    pub number: u64,
    /// The byte offset in the input at which it ends.
    pub end: u64,
    /// Set if an earlier run has stored it, so that it is not sent.
    pub earlier: Option<Earlier>,
    /// Its `eventNumber` is below that of the line before it in its stream.
    pub goes_back: bool,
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
    records: Records<File>,
    /// The length in bytes, known only for a regular file.
    length: Option<u64>,
    /// The offset at which reading a regular file starts. Redirected stdin need not be at offset 0.
    start: Option<u64>,
    names: Names,
    is_one_stream: bool,
    first_stream: Option<String>,
    /// The last `eventNumber` of each stream that has had one.
    event_numbers: HashMap<String, u64>,
}

/// As a file, redirected stdin has a length and an offset.
fn stdin_as_file() -> io::Result<File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    copy.map(File::from)
}

impl Input {
    pub fn one(typed: Typed, names: &Names) -> Result<Self> {
        let parsed = typed.into_event(names).map_err(|error| Failure::new(Exit::Usage, error))?;
        Ok(Self::Flags(Line { parsed, number: 1, end: 0, earlier: None, goes_back: false }))
    }

    pub fn open(path: Option<&Path>, names: Names, is_one_stream: bool) -> Result<Self> {
        let path = path.filter(|&path| path != "-");
        let reader = path
            .map_or_else(stdin_as_file, File::open)
            .and_then(|file| Reader::new(file, names, is_one_stream));
        reader.map(Self::Lines).map_err(|error| {
            let name = path.unwrap_or("stdin".as_ref()).display();
            Failure::new(Exit::BadInput, error).at(format_args!("cannot read {name}"))
        })
    }

    /// A progress bar. The caller sets its position to [`Line::end`].
    pub fn progress_bar(&self) -> ProgressBar {
        match self {
            Self::Flags(_) => ProgressBar::hidden(),
            Self::Lines(reader) if reader.records.input.get_ref().is_terminal() => {
                advise("Type one event a line, as JSON, and end with Ctrl-D");
                ProgressBar::hidden()
            }
            Self::Lines(reader) => progress(reader.length),
        }
    }

    /// A first pass over a regular file, or `None` for other input. Once it has ended, [`Self::start`] reads the file
    /// again.
    pub fn preview(&self) -> Result<Option<Batches>> {
        let Self::Lines(reader @ Reader { start: Some(_), .. }) = self else { return Ok(None) };
        let file = reader.records.input.get_ref().try_clone();
        let copy = file.and_then(|file| Reader::new(file, reader.names.clone(), reader.is_one_stream));
        let copy = copy.map_err(|error| Failure::new(Exit::Fault, error).at("cannot read the file twice"))?;
        Ok(Some(Self::Lines(copy).start()))
    }

    pub fn start(self) -> Batches {
        let (sender, batches) = mpsc::channel(1);
        match self {
            Self::Flags(line) => _ = sender.try_send(Ok(vec![line])),
            // Not `spawn_blocking`: at exit, the runtime would wait for a read that may never return.
            Self::Lines(reader) => _ = thread::spawn(move || reader.send_all(&sender)),
        }
        batches
    }
}

impl Reader {
    fn new(mut file: File, names: Names, is_one_stream: bool) -> io::Result<Self> {
        // On Windows a pipe's metadata calls it a file, and a console has none.
        #[cfg(windows)]
        let is_regular = winapi_util::file::typ(&file)?.is_disk();
        #[cfg(unix)]
        let is_regular = file.metadata()?.is_file();
        Ok(Self {
            length: if is_regular { Some(file.metadata()?.len()) } else { None },
            start: if is_regular { Some(file.stream_position()?) } else { None },
            records: Records::new(BufReader::with_capacity(BATCH_BYTES, file)),
            names,
            is_one_stream,
            first_stream: None,
            event_numbers: HashMap::new(),
        })
    }

    fn send_all(mut self, sender: &mpsc::Sender<Result<Lines>>) {
        if let Err(error) = self.send_until_failure(sender) {
            let failure = Failure::new(Exit::BadInput, format_args!("line {}: {error:#}", self.records.line));
            _ = sender.blocking_send(Err(failure));
        }
    }

    fn send_until_failure(&mut self, sender: &mpsc::Sender<Result<Lines>>) -> anyhow::Result<()> {
        if let Some(start) = self.start {
            self.records.input.seek(SeekFrom::Start(start))?;
        }
        loop {
            let mut batch = Lines::new();
            let has_more = self.fill(&mut batch);
            let is_unwanted = !batch.is_empty() && sender.blocking_send(Ok(batch)).is_err();
            if is_unwanted || !has_more? {
                return Ok(());
            }
        }
    }

    /// Returns whether more input may follow. With a pipe, the batch ends as soon as reading on might block.
    fn fill(&mut self, batch: &mut Lines) -> anyhow::Result<bool> {
        let full_at = self.records.end + BATCH_BYTES as u64;
        while let Some(record) = self.records.next()? {
            batch.push(self.parse(record.get())?);
            let may_wait = self.length.is_none() && !self.records.has_buffered_record();
            if may_wait || batch.len() == BATCH_EVENTS || self.records.end >= full_at {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn parse(&mut self, record: &str) -> anyhow::Result<Line> {
        let parsed = Typed::parse(record)?.into_event(&self.names)?;
        if self.is_one_stream {
            let stream = &parsed.stream;
            let first = self.first_stream.get_or_insert_with(|| stream.clone());
            ensure!(first == stream, "--expect is for one stream, and this is '{stream}' after '{first}'");
        }
        let goes_back = parsed
            .event_number
            .is_some_and(|number| self.event_numbers.insert(parsed.stream.clone(), number) > Some(number));
        Ok(Line { parsed, number: self.records.line, end: self.records.end, earlier: None, goes_back })
    }
}
