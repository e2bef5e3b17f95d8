//! The alerts, the dashboard and the manual, against what a server really exposes.

use std::collections::BTreeSet;

use super::{create_failing_index, of_group, until_scraped};
use crate::groups::{create, from_start};
use crate::harness::client::append;
use crate::harness::{Server, Store, run};

const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/operations.md");

fn words<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.len() > prefix.len() && word.starts_with(prefix)).collect()
}

#[test]
fn they_name_only_metrics_that_exist_and_the_manual_names_all() {
    run(async {
        let store = Store::postgres().await;
        let server = Server::start(&store).await;
        append(&server.client(), "order-1", 1).await;
        create_failing_index(&server).await;
        assert_eq!(server.http("POST", "/projections/continuous?name=p", "fromAll()").await.0, 201);
        create(&server.client(), "order-1", from_start()).await;
        until_scraped(&server, &[(&of_group("lag_events", "order-1"), 1)]).await;
        let (_, page) = server.http("GET", "/metrics", "").await;

        let exposed = words(&page, "leat_");
        for (file, text) in [("alerts", ALERTS), ("dashboard", DASHBOARD), ("manual", MANUAL)] {
            let named = words(text, "leat_");
            assert!(!named.is_empty() && named.is_subset(&exposed), "{file}: {:?}", &named - &exposed);
        }
        let types = String::from_iter(page.split_inclusive('\n').filter(|line| line.starts_with("# TYPE")));
        assert_eq!(&words(&types, "leat_") - &words(MANUAL, "leat_"), BTreeSet::new());
    });
}

#[test]
fn the_manual_explains_each_alert() {
    assert_eq!(words(ALERTS, "Leat"), words(MANUAL, "Leat"));
}
