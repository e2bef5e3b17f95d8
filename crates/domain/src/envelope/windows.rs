//! Merging one originator's envelopes of many topics into sequence order, in linear time and bounded memory.
//!
//! Sequences are collected one *window*, a range of sequences, at a time. A lookup of a topic also finds its first
//! sequence beyond the window, and the topic is not looked up again until a window reaches that sequence. So every
//! lookup of a topic but the first finds something.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Position;

/// Small, so that a query for one page of a long topic collects little more than that page.
const FIRST_WIDTH: u64 = 1 << 10;

/// A window holds at most one sequence for each number in it, so this many take 2 MiB.
const WIDTH_MAX: u64 = 1 << 18;

/// A search for the sequences above `after` in one topic, given by its index in the caller's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    pub after: u64,
    pub topic: usize,
}

/// Where an envelope is among those of its originator, and in the log. The two ascend together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub sequence: u64,
    pub position: Position,
}

#[derive(Debug)]
pub struct Windows {
    waiting: BinaryHeap<Reverse<Lookup>>,
    ceiling: u64,
    width: u64,
    through: u64,
    found: Vec<Position>,
}

impl Windows {
    pub fn new(topics: impl IntoIterator<Item = Lookup>, ceiling: u64) -> Self {
        // Collected before they are filtered, so that the list is allocated once.
        let mut waiting = Vec::from_iter(topics.into_iter().map(Reverse));
        waiting.retain(|Reverse(lookup)| lookup.after < ceiling);
        waiting.shrink_to_fit();
        Self { waiting: waiting.into(), ceiling, width: FIRST_WIDTH, through: 0, found: Vec::new() }
    }

    /// Opens the next window and returns its last sequence, or `None` if no topic has any more.
    pub fn open(&mut self) -> Option<u64> {
        let Reverse(first) = self.waiting.peek()?;
        self.through = first.after.saturating_add(self.width).min(self.ceiling);
        self.width = WIDTH_MAX.min(self.width * 16);
        Some(self.through)
    }

    /// Up to `count` of the lookups that the open window still needs.
    pub fn next_lookups(&mut self, count: usize) -> Vec<Lookup> {
        let mut lookups = Vec::new();
        while lookups.len() < count && self.waiting.peek().is_some_and(|lookup| lookup.0.after < self.through)
        {
            lookups.extend(self.waiting.pop().map(|Reverse(lookup)| lookup));
        }
        lookups
    }

    /// Records a result of a lookup: a sequence within the window, or the topic's first one beyond it.
    pub fn found(&mut self, topic: usize, Place { sequence, position }: Place) {
        if sequence <= self.through {
            self.found.push(position);
        } else if sequence <= self.ceiling {
            self.waiting.push(Reverse(Lookup { after: sequence - 1, topic }));
        }
    }

    /// The positions of the window's envelopes, ascending.
    pub fn close(&mut self) -> Vec<Position> {
        // A wave has windows for each originator, and most topics drop out at their first lookup.
        if self.waiting.len() < self.waiting.capacity() / 4 {
            self.waiting.shrink_to_fit();
        }
        self.found.sort_unstable();
        std::mem::take(&mut self.found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topics_merge_in_order_with_no_more_looks_than_topics_and_rows() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut topics: Vec<Vec<u64>> = vec![Vec::new(); rng.usize(1..300)];
            let (stride, mut sequence) = (1 << rng.u8(..20), 0);
            for _ in 0..3_000 {
                sequence += rng.u64(1..=stride);
                let topic = rng.usize(..topics.len());
                topics[topic].push(sequence);
            }
            let ceiling = rng.u64(sequence / 2..sequence);
            let starts =
                Vec::from_iter((0..topics.len()).map(|topic| Lookup { after: rng.u64(..sequence), topic }));
            let above =
                |lookup: Lookup| topics[lookup.topic].iter().copied().filter(move |&s| s > lookup.after);
            let mut expected =
                Vec::from_iter(starts.iter().copied().flat_map(above).filter(|&s| s <= ceiling));
            expected.sort_unstable();

            let (mut windows, mut merged, mut lookups) = (Windows::new(starts, ceiling), Vec::new(), 0);
            while let Some(through) = windows.open() {
                while let [lookup] = windows.next_lookups(1)[..] {
                    lookups += 1;
                    let within = above(lookup).filter(|&s| s <= through);
                    within.chain(above(lookup).find(|&s| s > through)).for_each(|s| {
                        windows.found(lookup.topic, Place { sequence: s, position: Position(2 * s) })
                    });
                }
                merged.extend(windows.close());
            }
            assert_eq!(merged, Vec::from_iter(expected.iter().map(|s| Position(2 * s))), "seed {seed}");
            assert!(lookups <= topics.len() + expected.len(), "seed {seed}: {lookups} lookups");
        }
    }
}
