//! An erasure also covers the events that SQL appended too late.

use futures_util::StreamExt;
use leat_client::{Consume, NewGroup};
use serde_json::Value;

use super::*;
use crate::harness::client::{read_stream, tombstone};
use crate::harness::run;
use crate::indexes::failures::native;
use crate::native::erasure::{SECRET, copies};

#[test]
fn no_payload_stays_whether_its_event_was_refused_staged_or_uncommitted() {
    run(async {
        let store = Store::postgres().await;
        let server = Server::start(&store).await;
        let client = native(&server);
        let mut sessions = Vec::new();
        for stream in ["other", "customer", "customer", "customer"] {
            let mut session = Session::open(&store.url()).await;
            let data = if stream == "other" { "kept" } else { SECRET };
            session
                .run(&format!(r#"BEGIN; SELECT leat.append('{stream}', 'T', '"{data}"', '"{data}"')"#))
                .await;
            sessions.push(session);
        }
        let [other, refused, staged, uncommitted] = &mut sessions[..] else { unreachable!() };
        for (stream, session) in [("other", other), ("customer", refused)] {
            tombstone(&server.client(), stream).await;
            session.run("COMMIT").await;
        }
        let group = client.group("$leat-refused", "g");
        group.create(NewGroup::new()).await.unwrap();
        let mut consumer = client.consume(Consume::new("$leat-refused", "g"));
        for reason in ["kept", SECRET] {
            consumer.next().await.unwrap().unwrap().park(reason);
        }
        eventually("both are parked", async || group.parked().count().await == 2).await;

        // The erasure races with the mover, which looks only every 200 ms.
        staged.run("COMMIT").await;
        client.erase_stream("customer").await.unwrap();
        assert_eq!(copies(&store).await, [""; 0]);
        assert_eq!(group.parked().count().await, 1);

        uncommitted.run("COMMIT").await;
        moved(&store, &server).await;
        assert_eq!(copies(&store).await, [""; 0]);
        let left = read_stream(&server.client(), "$leat-refused").await;
        let [kept, late] = [0, 1].map(|at| left[at].get_original_event());
        assert_eq!((left.len(), &kept.data[..], &late.data[..]), (2, &br#""kept""#[..], &b""[..]));
        let metadata: Value = serde_json::from_slice(&late.custom_metadata).unwrap();
        assert_eq!(metadata["cause"], "the stream was erased");
    });
}
