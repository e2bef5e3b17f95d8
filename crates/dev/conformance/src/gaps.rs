use std::sync::Arc;

use leat_app::ports::{Hidden, Store, Swap};
use leat_domain::*;

use crate::fixtures::*;

crate::on_every_store!(events_are_counted_across_gaps_repeats_and_scavenges);

async fn events_are_counted_across_gaps_repeats_and_scavenges(store: Arc<impl Store>) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut written: Vec<u64> = Vec::new();
    let mut last = 0;
    for _ in 0..20 {
        let mut events = Vec::new();
        for _ in 0..random.u8(..5) {
            last += random.choice([1, 1, 1, 2, 7]).unwrap();
            events.push(Arc::new(event("s", last, last)));
            written.push(last);
        }
        // The head may lie beyond the last event, and a commit may have none.
        last += if events.is_empty() { 3 } else { random.u64(..2) };
        let after = head(&*store).await;
        let head = Head { position: position(last), token: uuid::Uuid::new_v4(), ..after };
        let commit = Commit {
            after,
            head,
            events,
            rules: Vec::new(),
            receipts: Vec::new(),
            state: Vec::new(),
            staged: Vec::new(),
            assumed: leat_domain::Assumed::default(),
        };
        for _ in 0..2 {
            assert_eq!(store.swap(&commit, &[]).await, Ok(Swap::Committed));
        }
    }
    let hidden =
        Hidden { stream: stream("s"), revisions: Revision::ZERO..Revision(written[9]), last_metadata: None };
    assert_eq!(store.remove_hidden(&any_fence(&*store).await, &hidden, 99).await, Ok(9));

    let mut asked =
        Vec::from_iter((1..=last).flat_map(|number| [position(number), Position(position(number).0 - 1)]));
    random.shuffle(&mut asked);
    let count =
        |&through: &Position| written.iter().filter(|&&number| position(number) <= through).count() as u64;
    assert_eq!(store.count_through(&asked).await, Ok(asked.iter().map(count).collect()));
}
