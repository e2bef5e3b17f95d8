//! Tables for people: no borders, so that `grep` and `awk` work on them too.

use std::time::{Duration, SystemTime};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

use crate::output::printable;

/// What stands in a cell that has no value.
const NOTHING: &str = "-";

pub enum Column {
    Text(&'static str),
    Number(&'static str),
}

pub fn list<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let titles = columns.each_ref().map(|(Column::Text(title) | Column::Number(title))| title.to_string());
    let mut table = plain(std::iter::once(titles).chain(rows));
    for (column, kind) in table.column_iter_mut().zip(columns) {
        if let Column::Number(_) = kind {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A row for each fact that has a value.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    plain(facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?]))).trim_fmt()
}

fn plain<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

pub fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

pub fn or_nothing(value: Option<impl ToString>) -> String {
    value.map_or_else(|| NOTHING.to_owned(), |value| value.to_string())
}

/// In the form that a flag accepts, such as `1m30s`.
pub fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

/// In UTC, to the second.
pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Rounded down to its largest unit.
pub fn age(age: Duration) -> String {
    format!("{:#}", indicatif::HumanDuration(age))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_their_width_on_a_screen() {
        let rows = [["日本".into(), count(1_200)], ["a\nb\tc".into(), count(7)]];
        let table = list([Column::Text("NAME"), Column::Number("LAG")], rows);
        assert_eq!(table, "NAME       LAG\n日本     1,200\na\\nb\\tc      7");
    }
}
