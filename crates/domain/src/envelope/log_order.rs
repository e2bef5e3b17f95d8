//! Merging the envelopes of several originators into the order of the log.
//!
//! An MLS client keeps the keys of only a few past epochs. If it got all commits first, it could no longer read the
//! messages that were sent between them.

use std::collections::VecDeque;

use crate::Position;

/// Takes ascending positions from each of several searches, and gives them out once no search can find a lower one.
/// It holds at most one batch of each search.
#[derive(Debug)]
pub struct LogOrder {
    /// For each search, the position up to which it has found everything.
    reached: Vec<Position>,
    /// Ascending.
    found: VecDeque<Position>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NextInOrder {
    /// Load these, and then call [`LogOrder::loaded`].
    Load(Vec<Position>),
    /// The search with this index must go on.
    Search(usize),
    End,
}

impl LogOrder {
    pub fn new(searches: usize) -> Self {
        Self { reached: vec![Position::ZERO; searches], found: VecDeque::new() }
    }

    pub fn next(&self, count_max: usize) -> NextInOrder {
        let slowest = self.reached.iter().enumerate().min_by_key(|&(_, reached)| reached);
        let Some((search, &reached)) = slowest else { return NextInOrder::End };
        let ready = self.found.iter().copied().take_while(|&position| position <= reached);
        let ready = Vec::from_iter(ready.take(count_max));
        if !ready.is_empty() {
            NextInOrder::Load(ready)
        } else if reached == Position::MAX {
            NextInOrder::End
        } else {
            NextInOrder::Search(search)
        }
    }

    /// Takes a search's next positions, ascending. There may be none.
    pub fn found(&mut self, search: usize, positions: Vec<Position>) {
        let Some(&last) = positions.last() else { return };
        self.reached[search] = last;
        self.found.extend(positions);
        // The stable sort merges two sorted runs in linear time.
        self.found.make_contiguous().sort();
    }

    /// The search has found all that there is.
    pub fn exhausted(&mut self, search: usize) {
        self.reached[search] = Position::MAX;
    }

    pub fn loaded(&mut self, through: Position) {
        self.found.drain(..self.found.partition_point(|&position| position <= through));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_batches_of_any_searches_come_out_in_order_and_few_are_held() {
        const BATCH_MAX: usize = 20;
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut searches = vec![VecDeque::new(); rng.usize(1..8)];
            let all = Vec::from_iter((1..rng.u64(1..500)).map(Position));
            for &position in &all {
                let among = rng.usize(..searches.len());
                searches[rng.usize(..=among)].push_back(position);
            }
            let (mut order, mut merged) = (LogOrder::new(searches.len()), Vec::new());
            loop {
                match order.next(rng.usize(1..30)) {
                    NextInOrder::Load(mut positions) => {
                        positions.truncate(rng.usize(1..30));
                        order.loaded(*positions.last().unwrap());
                        merged.extend(positions);
                    }
                    NextInOrder::Search(search) if searches[search].is_empty() => order.exhausted(search),
                    NextInOrder::Search(search) => {
                        let count = rng.usize(..=BATCH_MAX).min(searches[search].len());
                        order.found(search, searches[search].drain(..count).collect());
                    }
                    NextInOrder::End => break,
                }
                assert!(order.found.len() <= BATCH_MAX * searches.len(), "seed {seed}");
            }
            assert_eq!(merged, all, "seed {seed}");
        }
    }
}
