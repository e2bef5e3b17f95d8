//! The stored states that a projection has used last.

use hashlink::LinkedHashMap;

use super::Partition;

/// What an entry costs besides its text.
const ENTRY_OVERHEAD_BYTES: usize = 160;

/// `None` is a partition that is known not to exist.
#[derive(Default)]
pub(super) struct Cache {
    partitions: LinkedHashMap<String, Option<Partition>>,
    bytes: usize,
}

pub(super) fn weight(name: &str, partition: Option<&Partition>) -> usize {
    ENTRY_OVERHEAD_BYTES + name.len() + partition.map_or(0, Partition::bytes)
}

impl Cache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, name: &str) -> Option<Option<&Partition>> {
        self.partitions.get(name).map(Option::as_ref)
    }

    pub fn insert(&mut self, name: String, partition: Option<Partition>) {
        self.bytes += weight(&name, partition.as_ref());
        if let Some(old) = self.partitions.remove(&name) {
            self.bytes -= weight(&name, old.as_ref());
        }
        self.partitions.insert(name, partition);
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some((name, partition)) = self.partitions.pop_front()
        {
            self.bytes -= weight(&name, partition.as_ref());
        }
    }
}
