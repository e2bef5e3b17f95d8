//! `leat bench`.

use super::*;

with_a_server!(it_measures_everything_and_leaves_no_group, it_stores_only_what_the_work_needs);

async fn it_measures_everything_and_leaves_no_group(leat: &mut Leat) {
    let figures =
        leat.run("bench --events 300 --streams 25 --clients 3 --subscribers 5 --json").await.ok().lines();
    let mut work: Vec<_> =
        figures.iter().filter_map(|figure| figure["work"].as_str()?.split(' ').next()).collect();
    work.dedup();
    assert_eq!(work, ["append", "bulk", "read", "drain", "ordered", "latency", "fan-out"]);
    assert!(figures.iter().all(|figure| figure["value"].as_f64().unwrap() > 0.0), "{figures:?}");
    assert_eq!(leat.run("group list --json").await.ok().stdout, "");
}

async fn it_stores_only_what_the_work_needs(leat: &mut Leat) {
    let rows = leat.run("bench read --events 100 --clients 1").await.rows();
    assert_eq!(Vec::from_iter(rows.iter().filter_map(|row| row.split(' ').next())), ["WORK", "bulk", "read"]);
    let stored = leat.stored().await;
    assert!(stored.len() == 100 && stored.iter().all(|event| event.data.len() == 256));
}
