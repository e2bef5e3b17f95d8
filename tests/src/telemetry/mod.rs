//! Logs, metrics and traces, and the alerts and the dashboard that rest on them.

mod collector;
mod logs;
mod metrics;
mod monitoring;
mod otlp;

use std::collections::BTreeMap;

use crate::harness::{Server, eventually};

/// Each series of `/metrics`, as it is written there: `name{label="value",…}`.
pub async fn scrape(server: &Server) -> BTreeMap<String, f64> {
    let (status, page) = server.http("GET", "/metrics", "").await;
    assert_eq!(status, 200, "{page}");
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let parsed = samples.map(|line| line.rsplit_once(' ').unwrap());
    parsed.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

/// Waits until one scrape has all these values, and returns it.
pub async fn until_scraped(server: &Server, expected: &[(&str, u32)]) -> BTreeMap<String, f64> {
    let mut scraped = BTreeMap::new();
    eventually(&format!("the metrics have {expected:?}"), async || {
        scraped = scrape(server).await;
        expected.iter().all(|&(series, value)| scraped.get(series) == Some(&value.into()))
    })
    .await;
    scraped
}

/// The series of `leat_group_NAME` for the group that [`crate::groups::create`] makes on `source`.
fn of_group(name: &str, source: &str) -> String {
    format!(r#"leat_group_{name}{{group="workers",source="{source}"}}"#)
}

async fn create_failing_index(server: &Server) {
    let definition = r#"{"filter": "r => r.value.missing.field"}"#;
    assert_eq!(server.http("POST", "/v2/indexes/fragile", definition).await.0, 200);
}
