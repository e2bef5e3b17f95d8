//! The figures, and how they compare with their targets.

use std::fmt::Write;

use indexmap::IndexMap;

/// The work with its unit, and who did it or under what conditions.
pub type Name<'a> = (&'a str, &'a str);

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    figures: IndexMap<String, IndexMap<String, Vec<f64>>>,
    verdicts: String,
}

impl Report {
    pub fn record(&mut self, (work, case): Name, value: f64) {
        eprintln!("{work}: {case}: {}", shown(value));
        let values = self.figures.entry(work.into()).or_default().entry(case.into()).or_default();
        values.push(value);
        values.sort_by(f64::total_cmp);
    }

    /// Of each case of the work.
    pub fn medians(&self, work: &str) -> impl Iterator<Item = (&str, f64)> {
        self.figures.get(work).into_iter().flatten().map(|(case, values)| (&**case, median(values)))
    }

    pub fn limit(&mut self, name @ (work, case): Name, bound: Bound) {
        self.judge(format!("{work} | {case}"), self.median(name), bound, "");
    }

    /// The target is for the ratio of the two medians.
    pub fn compare(&mut self, name @ (work, case): Name, other: &str, bound: Bound) {
        let ratio = self.median(name) / self.median((work, other));
        self.judge(format!("{work} | {case} ÷ {other}"), ratio, bound, "×");
    }

    /// In Markdown.
    pub fn tables(&self) -> String {
        let mut text = String::from("| Work | Case | Median | Least | Most |\n|---|---|--:|--:|--:|\n");
        for (work, cases) in &self.figures {
            for (rank, (case, values)) in cases.iter().enumerate() {
                let [median, least, most] = [median(values), values[0], values[values.len() - 1]].map(shown);
                let work = if rank == 0 { work } else { "" };
                _ = writeln!(text, "| {work} | {case} | {median} | {least} | {most} |");
            }
        }
        text + "\n| Work | Case | Measured | Target | |\n|---|---|--:|--:|---|\n" + &self.verdicts
    }

    fn median(&self, (work, case): Name) -> f64 {
        median(&self.figures[work][case])
    }

    fn judge(&mut self, subject: String, value: f64, bound: Bound, unit: &str) {
        let (is_met, sign, target) = match bound {
            Bound::AtLeast(target) => (value >= target, '≥', target),
            Bound::AtMost(target) => (value <= target, '≤', target),
        };
        let verdict = if is_met { "met" } else { "**missed**" };
        _ = writeln!(
            self.verdicts,
            "| {subject} | {}{unit} | {sign} {target}{unit} | {verdict} |",
            shown(value)
        );
    }
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2]
}

/// To three figures, which is more than a second run would repeat.
pub fn shown(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        ..1e3 => format!("{value:.0}"),
        ..1e6 => format!("{}k", shown(value / 1e3)),
        1e6.. => format!("{}M", shown(value / 1e6)),
        _ => value.to_string(),
    }
}
