//! Bars of Leat beside its peers, as SVG.

use std::fmt::Write;

use crate::report::{Report, shown};
use crate::suites::{commands, reading, writing};

const WORK: [&str; 6] = [
    commands::COMMANDS,
    commands::LOADS,
    writing::MANY_CLIENTS,
    writing::BULK,
    reading::READ,
    reading::DRAIN,
];
const ROW_HEIGHT: usize = 20;
const BAR_LEFT: f64 = 270.0;
const BAR_WIDTH_MAX: f64 = 380.0;

pub fn draw(report: &Report) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for work in WORK {
        let Some(most) = report.medians(work).map(|(_, value)| value).reduce(f64::max) else { continue };
        y += 2 * ROW_HEIGHT;
        _ = writeln!(shapes, r#"<text x="16" y="{}" font-weight="bold">{work}</text>"#, y - 6);
        for (case, value) in report.medians(work) {
            y += ROW_HEIGHT;
            let colour = if case.to_lowercase().starts_with("leat") { "#0b7285" } else { "#adb5bd" };
            let (width, top) = (BAR_WIDTH_MAX * value / most, y - 12);
            let (label, figure) = (BAR_LEFT - 8.0, BAR_LEFT + width + 6.0);
            _ = writeln!(shapes, r#"<text x="{label}" y="{y}" text-anchor="end">{case}</text>"#);
            _ = writeln!(
                shapes,
                r#"<rect x="{BAR_LEFT}" y="{top}" width="{width:.0}" height="15" fill="{colour}"/>"#
            );
            _ = writeln!(shapes, r#"<text x="{figure:.0}" y="{y}">{}</text>"#, shown(value));
        }
    }
    let size = format!(r#"width="720" height="{}""#, y + ROW_HEIGHT);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect {size} fill=\"white\"/>\n{shapes}</svg>\n"
    )
}
