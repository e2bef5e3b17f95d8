//! Prints how an import has ended, for people or as JSON.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use leat_app::ImportReport;
use leat_app::ports::ImportError;
use leat_cli::printable;
use leat_domain::import::{Effect, Notes, Topic};
use serde_json::{Value, json};

/// JSON has more of them.
const NAMES_SHOWN: usize = 5;

const RENUMBERED: Topic =
    Topic::changed("kinds of streams whose revisions are counted anew, so that checkpoints on them are void");

/// Each with its heading, and its key in JSON.
const EFFECTS: [(Effect, &str, &str); 3] = [
    (Effect::Stops, "Stops the import", "stops"),
    (Effect::Changed, "Changed", "changed"),
    (Effect::LeftBehind, "Left behind", "left_behind"),
];

pub enum Outcome {
    DryRun(ImportReport),
    Finished(ImportReport),
    FinishedEarlier,
}

pub struct Printer {
    pub json: bool,
    pub renumbers_links: bool,
}

impl Printer {
    pub fn conclude(&self, outcome: Result<Outcome>) -> ExitCode {
        let error = match outcome {
            Ok(Outcome::FinishedEarlier) => {
                self.print(
                    json!({ "outcome": "finished_earlier" }),
                    "An earlier run has finished this import.",
                    Notes::default(),
                );
                return ExitCode::SUCCESS;
            }
            Ok(Outcome::Finished(report)) => {
                let text =
                    format!("Imported and verified {}.\nThe target is open for writes.", summary(&report));
                self.print(totals("finished", &report), &text, report.notes);
                return ExitCode::SUCCESS;
            }
            Ok(Outcome::DryRun(report)) => {
                let text = format!("An import would copy {}.\nThe target was not opened.", summary(&report));
                let is_stopped = report.notes.stops_import();
                self.print(
                    totals(if is_stopped { "would_stop" } else { "would_finish" }, &report),
                    &text,
                    report.notes,
                );
                if !is_stopped {
                    return ExitCode::SUCCESS;
                }
                ImportError::Stopped(Notes::default()).into()
            }
            Err(error) => {
                if let Some(ImportError::Stopped(notes)) = error.downcast_ref() {
                    let obstacles = notes.only(Effect::Stops);
                    self.print(
                        json!({ "outcome": "stopped" }),
                        "The import has stopped. --dry-run lists every cause.",
                        obstacles,
                    );
                }
                error
            }
        };
        _ = writeln!(io::stderr(), "error: {}", printable(&error.to_string()));
        ExitCode::FAILURE
    }

    fn print(&self, mut document: Value, summary: &str, mut notes: Notes) {
        if self.renumbers_links && document.get("events").is_some() {
            ["$ce-", "$et-"].iter().for_each(|kind| notes.add(RENUMBERED, kind));
        }
        let mut text = summary.to_owned();
        for (effect, heading, key) in EFFECTS {
            let mut entries = Vec::new();
            for (topic, mentions) in notes.only(effect).iter() {
                if entries.is_empty() {
                    text += &format!("\n\n{heading}:");
                }
                let mut names: Vec<String> =
                    mentions.names.iter().take(NAMES_SHOWN).map(|name| printable(name)).collect();
                if mentions.names.len() > NAMES_SHOWN {
                    names.push("…".into());
                }
                text += &format!(
                    "\n  {} × {}\n      {}",
                    HumanCount(mentions.count),
                    topic.text,
                    names.join(", ")
                );
                entries.push(json!({
                    "what": topic.text,
                    "count": mentions.count,
                    "names": mentions.names,
                    "has_more_names": mentions.has_more_names,
                }));
            }
            document[key] = entries.into();
        }
        // The import's outcome stands, whether or not anyone reads the report.
        _ = writeln!(io::stdout(), "{}", if self.json { document.to_string() } else { text });
    }
}

fn summary(report: &ImportReport) -> String {
    let ImportReport { events, bytes, position, groups, indexes, .. } = report;
    let counted = |count: u64, one: &str, many: &str| {
        format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
    };
    format!(
        "{} ({}) up to position {position}, {} and {}",
        counted(*events, "event", "events"),
        HumanBytes(*bytes),
        counted(*groups as u64, "group", "groups"),
        counted(*indexes as u64, "index", "indexes"),
    )
}

fn totals(outcome: &str, report: &ImportReport) -> Value {
    let ImportReport { events, bytes, position, groups, indexes, .. } = report;
    json!({
        "outcome": outcome,
        "events": events,
        "bytes": bytes,
        "position": position.0,
        "groups": groups,
        "indexes": indexes,
    })
}
