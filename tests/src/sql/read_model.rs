//! The client's help with read models.

use futures_util::TryStreamExt;
use leat_client::{Batch, Filter, FilterField, Follow, NewEvent, Source, Update};
use tokio::process::Command;

use super::*;
use crate::harness::run;
use crate::indexes::failures::native;

#[test]
fn the_example_counts_each_event_once_through_kills() {
    run(async {
        let (store, own) = (Store::sqlite(), Store::postgres().await);
        let server = Server::start(&store).await;
        let order =
            |n: u64| NewEvent::json(format!("order-{}", n % 7), "Placed", format!(r#"{{"total":{n}}}"#));
        let examples = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
        let mut example = Command::new(examples.join("read_model"));
        example.env("LEAT_URL", format!("http://{}", server.address())).env("DATABASE_URL", own.url());
        let checkpoint = async || -> u64 {
            if own
                .query("SELECT tablename::text FROM pg_tables WHERE tablename = 'checkpoints'")
                .await
                .is_empty()
            {
                return 0;
            }
            own.query("SELECT next::text FROM checkpoints").await[0].parse().unwrap()
        };
        native(&server).append((1..=600).map(order).collect::<Batch>()).await.unwrap();
        for reached in [50, 200, 601] {
            let mut running =
                example.kill_on_drop(true).spawn().expect("`cargo xtask test` builds the examples");
            eventually("the read model moves on", async || checkpoint().await >= reached).await;
            running.kill().await.unwrap();
        }
        assert_eq!(
            own.query("SELECT sum(total)::text FROM order_totals").await,
            [(600 * 601 / 2).to_string()]
        );
    });
}

#[test]
fn a_sparse_filter_shows_its_progress_to_those_who_ask() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        let client = native(&server);
        let types = ["Common", "Rare", "Common", "Common"];
        client
            .append(types.map(|name| NewEvent::json("s", name, "{}")).into_iter().collect::<Batch>())
            .await
            .unwrap();
        let rare = Follow::new(Source::filtered(Filter::prefixes(FilterField::EventType, ["Rare"])));
        for (follow, expected) in
            [(rare.clone(), &["entry 2"][..]), (rare.with_progress(), &["entry 2", "progress 5"])]
        {
            let mut session = client.session();
            session.add(follow);
            let mut seen = Vec::new();
            loop {
                match session.try_next().await.unwrap().unwrap() {
                    Update::Entry(_, entry) => seen.push(format!("entry {}", entry.offset)),
                    Update::Progress(_, next) => seen.push(format!("progress {next}")),
                    _ => break,
                }
            }
            assert_eq!(seen, expected);
        }
    });
}
