//! Shows how far an import has come: as a bar on a terminal, and otherwise as a line now and then.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar};
use leat_app::{ImportPhase, ImportProgress};
use serde_json::json;

/// The least time between two lines, unless the second says something new.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// The same for a line that says something new, since a busy source is caught up with again and again.
const NEWS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Progress(Arc<Mutex<State>>);

struct State {
    follows: bool,
    json: bool,
    phase: Option<Phase>,
    /// When the last line was printed, and what it said of the position and the wait.
    printed: Option<(Instant, (u64, bool))>,
}

struct Phase {
    kind: ImportPhase,
    bar: ProgressBar,
    began: Instant,
    /// The distance at which this run began.
    from: u64,
    events: u64,
}

impl Progress {
    pub fn new(follows: bool, json: bool) -> Self {
        Self(Arc::new(Mutex::new(State { follows, json, phase: None, printed: None })))
    }

    pub fn clear(&self) {
        self.0.lock().expect("nothing panics under this lock").phase = None;
    }

    pub fn show(&self, report: &ImportProgress) {
        let mut state = self.0.lock().expect("nothing panics under this lock");
        let State { follows, json, phase, printed } = &mut *state;
        let (done, all) = report.distances;
        // The last look at the source copies again, but no events.
        if phase.as_ref().is_some_and(|phase| phase.kind == ImportPhase::Verifying)
            && report.phase == ImportPhase::Copying
        {
            return;
        }
        phase.take_if(|phase| phase.kind != report.phase);
        let phase = phase.get_or_insert_with(|| Phase {
            kind: report.phase,
            bar: leat_cli::progress(Some(0)),
            began: Instant::now(),
            from: done,
            events: 0,
        });
        phase.events += report.events;
        let message = phase.message(report, *follows);
        phase.bar.set_length(all.saturating_sub(phase.from));
        phase.bar.set_position(done.saturating_sub(phase.from));
        phase.bar.set_message(message.clone());

        let is_caught_up = report.position >= report.source_end && report.waits_for.is_none();
        let news = (report.position.0, is_caught_up);
        let is_due = match *printed {
            Some((at, said)) => {
                at.elapsed() >= if *follows && said != news { NEWS_INTERVAL } else { LINE_INTERVAL }
            }
            None => *follows || phase.began.elapsed() >= LINE_INTERVAL,
        };
        // Each look at the source begins with a report that knows no lag yet.
        let knows_lag = is_caught_up || report.lag.is_some() || report.waits_for.is_some();
        if !is_due || (*follows && !knows_lag) {
            return;
        }
        *printed = Some((Instant::now(), news));
        // A closed pipe is no reason to stop copying.
        if *follows && *json {
            let line = json!({
                "position": report.position.0,
                "source_position": report.source_end.0,
                "events": phase.events,
                "caught_up": is_caught_up,
                "lag_seconds": if is_caught_up { Some(0.0) } else { report.lag.map(|lag| lag.as_secs_f64()) },
                "waits_for": report.waits_for,
            });
            phase.bar.suspend(|| _ = writeln!(io::stdout(), "{line}"));
        } else if phase.bar.is_hidden() {
            _ = writeln!(io::stderr(), "{message}");
        }
    }
}

impl Phase {
    fn message(&self, report: &ImportProgress, follows: bool) -> String {
        let verb = match self.kind {
            ImportPhase::Reading => "read",
            ImportPhase::Copying => "copied",
            ImportPhase::Verifying => "verified",
        };
        let count = format!("{verb} {} events", HumanCount(self.events));
        let rate = HumanCount((self.events as f64 / self.began.elapsed().as_secs_f64().max(0.001)) as u64);
        match (&report.waits_for, report.lag) {
            (Some(cause), _) => format!("{count}, waiting for {cause}"),
            _ if follows && report.position >= report.source_end => {
                format!("{count}, caught up at position {}", report.position)
            }
            (None, Some(lag)) if follows => format!("{count}, {rate}/s, {} behind", HumanDuration(lag)),
            _ => format!("{count}, {rate}/s"),
        }
    }
}
