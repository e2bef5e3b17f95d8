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
    /// Each case's values are in the order of their rounds.
    figures: IndexMap<String, IndexMap<String, Vec<f64>>>,
    verdicts: String,
}

impl Report {
    pub fn record(&mut self, (work, case): Name, value: f64) {
        eprintln!("{work}: {case}: {}", shown(value));
        self.figures.entry(work.into()).or_default().entry(case.into()).or_default().push(value);
    }

    /// Of each case of the work.
    pub fn medians(&self, work: &str) -> impl Iterator<Item = (&str, f64)> {
        self.figures.get(work).into_iter().flatten().map(|(case, values)| (&**case, spread(values)[0]))
    }

    pub fn limit(&mut self, name @ (work, case): Name, bound: Bound) {
        self.judge(format!("{work} | {case}"), spread(self.values(name)), bound, "");
    }

    /// The target is for the median of the rounds' ratios. The machine's speed drifts, but little within a round.
    pub fn compare(&mut self, name @ (work, case): Name, other: &str, bound: Bound) {
        let rounds = self.values(name).iter().zip(self.values((work, other)));
        let ratios: Vec<f64> = rounds.map(|(value, other)| value / other).collect();
        self.judge(format!("{work} | {case} ÷ {other}"), spread(&ratios), bound, "×");
    }

    /// In Markdown.
    pub fn tables(&self) -> String {
        let mut text = String::from("| Work | Case | Median | Least | Most |\n|---|---|--:|--:|--:|\n");
        for (work, cases) in &self.figures {
            for (rank, (case, values)) in cases.iter().enumerate() {
                let [median, least, most] = spread(values).map(shown);
                let work = if rank == 0 { work } else { "" };
                _ = writeln!(text, "| {work} | {case} | {median} | {least} | {most} |");
            }
        }
        text + "\n| Work | Case | Median | Range | Target | |\n|---|---|--:|--:|--:|---|\n" + &self.verdicts
    }

    fn values(&self, (work, case): Name) -> &[f64] {
        &self.figures[work][case]
    }

    fn judge(&mut self, subject: String, spread @ [value, ..]: [f64; 3], bound: Bound, unit: &str) {
        let (is_met, sign, target) = match bound {
            Bound::AtLeast(target) => (value >= target, '≥', target),
            Bound::AtMost(target) => (value <= target, '≤', target),
        };
        let verdict = if is_met { "met" } else { "**missed**" };
        let [median, least, most] = spread.map(shown);
        _ = writeln!(
            self.verdicts,
            "| {subject} | {median}{unit} | {least} to {most} | {sign} {target}{unit} | {verdict} |"
        );
    }
}

/// The median, the least and the most.
fn spread(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    [sorted[(sorted.len() - 1) / 2], sorted[0], sorted[sorted.len() - 1]]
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
