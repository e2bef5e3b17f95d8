//! How a group gets by when its node is short of memory.
//!
//! Once an event has its key, only its consumer needs its data and metadata. So the group can *shed* them, and the
//! consumer's node reads them again when the event is sent. What is delivered, and in which order, stays the same.

use super::{Delivery, Group};
use crate::Entry;

/// A smaller payload saves too little to be worth reading again.
const SHED_BYTES_MIN: usize = 1 << 10;

fn shed(entry: &mut Entry) -> usize {
    if entry.resolved().payload_bytes() < SHED_BYTES_MIN {
        return 0;
    }
    entry.take_payload().map_or(0, |whole| whole.payload_bytes())
}

impl Delivery {
    pub fn shed_payload(&mut self) {
        self.shed_bytes += shed(&mut self.entry);
    }

    /// Also a small one, so that the event is sent only if it is still stored.
    pub fn shed_any_payload(&mut self) {
        self.shed_bytes += self.entry.take_payload().map_or(0, |whole| whole.payload_bytes());
    }
}

impl Group {
    /// The events keep their cost, so this does not make the group read more.
    pub fn shed_payloads(&mut self) {
        for item in self.items.values_mut() {
            item.shed_bytes += shed(&mut item.entry);
        }
    }

    /// While memory is short, the group reads only for a consumer that has room and gets nothing.
    pub fn set_short_of_memory(&mut self, is_short: bool) {
        self.is_short_of_memory = is_short;
    }

    pub fn events_in_memory(&self) -> usize {
        self.items.len()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Instant;

    use super::super::{ConsumerId, Progress, Settings, Span, Verdict};
    use super::*;
    use crate::{Event, Offset, Resolution};

    /// One consumer with a window of one, and an event of each size.
    fn group_with(sizes: &[usize]) -> Group {
        let mut group = Group::new(Settings::default(), false, Progress::starting_at(Offset::ZERO));
        group.join(ConsumerId(1), 1, None).unwrap();
        let entry = |(&size, revision): (&usize, u64)| Entry {
            offset: Offset(revision),
            event: Arc::new(Event {
                data: vec![0; size].into(),
                ..Event::sample("s", revision, revision + 1)
            }),
            resolution: Resolution::Plain,
        };
        let entries = sizes.iter().zip(0..).map(entry).collect();
        group.read_ahead(Span { offsets: Offset::ZERO..Offset(sizes.len() as u64), entries });
        group
    }

    fn answer_next(group: &mut Group, verdict: &Verdict) -> (u64, usize, usize) {
        let mut batch = group.poll(Instant::now()).batches.remove(0);
        let Delivery { entry, shed_bytes, .. } = batch.deliveries.remove(0);
        group.taken(batch.consumer, batch.cost);
        group.settle(&[entry.event.id], verdict, Instant::now());
        (entry.offset.0, entry.event.data.len(), shed_bytes)
    }

    #[test]
    fn shed_events_are_delivered_in_order_and_say_what_they_lack() {
        let mut group = group_with(&[2_000, 10, 3_000]);
        assert_eq!(answer_next(&mut group, &Verdict::Retry { reason: String::new() }), (0, 2_000, 0));
        group.shed_payloads();
        group.shed_payloads();
        let rest = [(); 3].map(|()| answer_next(&mut group, &Verdict::Ack));
        assert_eq!(rest, [(0, 0, 2_000), (1, 10, 0), (2, 0, 3_000)]);
        assert_eq!(group.events_in_memory(), 0);
    }

    #[test]
    fn short_of_memory_a_group_reads_only_for_a_consumer_with_room() {
        let mut group = group_with(&[10]);
        let work = group.poll(Instant::now());
        assert_eq!(work.reads.ahead, Some(Offset(1)));
        group.set_short_of_memory(true);
        assert_eq!(group.poll(Instant::now()).reads.ahead, None);
        let batch = &work.batches[0];
        group.taken(batch.consumer, batch.cost);
        group.settle(&[batch.deliveries[0].entry.event.id], &Verdict::Ack, Instant::now());
        assert_eq!(group.poll(Instant::now()).reads.ahead, Some(Offset(1)));
    }
}
