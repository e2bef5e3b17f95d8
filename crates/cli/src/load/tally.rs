//! What a run received.

use anyhow::{Result, ensure};

/// A count of events and a checksum of their data, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub events: u64,
    checksum: u64,
}

impl Tally {
    pub fn add(&mut self, data: impl AsRef<[u8]>) {
        self.events += 1;
        self.checksum = self.checksum.wrapping_add(crc32fast::hash(data.as_ref()).into());
    }

    pub fn check(self, expected: Self) -> Result<()> {
        ensure!(self.events == expected.events, "{} events came, not {}", self.events, expected.events);
        ensure!(self.checksum == expected.checksum, "the events that came are not those that were stored");
        Ok(())
    }
}

impl<Data: AsRef<[u8]>> Extend<Data> for Tally {
    fn extend<I: IntoIterator<Item = Data>>(&mut self, events: I) {
        events.into_iter().for_each(|data| self.add(data));
    }
}

impl<Data: AsRef<[u8]>> FromIterator<Data> for Tally {
    fn from_iter<I: IntoIterator<Item = Data>>(events: I) -> Self {
        let mut tally = Self::default();
        tally.extend(events);
        tally
    }
}

#[cfg(test)]
mod tests {
    use crate::load::{Tally, Workload};

    #[test]
    fn it_ignores_order_and_catches_a_loss_a_repeat_and_one_in_place_of_the_other() {
        let check = |events: &[u64]| {
            Tally::from_iter(events.iter().copied().map(Workload::data)).check(Workload::new(3, 10).tally())
        };
        assert!(check(&[2, 0, 1]).is_ok());
        assert!([&[0, 1][..], &[0, 1, 2, 2], &[0, 1, 1]].into_iter().all(|events| check(events).is_err()));
    }
}
