//! A map for a session's subscriptions, of which there may be a million.
//!
//! The entries lie densely in chunks, so growing copies none of them, and the hash table holds only four-byte indices.
//! An `IndexMap` takes a third more, and over twice as much at the moment that it grows.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};

use hashbrown::HashTable;

const CHUNK_ENTRIES: usize = 1_024;

pub(super) struct DenseMap<K, V> {
    hasher: RandomState,
    indices: HashTable<u32>,
    /// None is empty, and all but the last are full.
    chunks: Vec<Vec<(K, V)>>,
}

impl<K: Eq + Hash, V> DenseMap<K, V> {
    /// With its share of a table that is half empty.
    pub const ENTRY_BYTES: usize = size_of::<(K, V)>() + 2 * (size_of::<u32>() + 1);

    pub fn new() -> Self {
        Self { hasher: RandomState::new(), indices: HashTable::new(), chunks: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.indices.len()
    }

    pub fn capacity(&self) -> usize {
        self.indices.capacity()
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        Some(&entry(&self.chunks, self.index_of(key)?).1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let index = self.index_of(key)?;
        Some(&mut self.entry_mut(index).1)
    }

    /// The key must not be in the map.
    pub fn insert(&mut self, key: K, value: V) {
        let index = u32::try_from(self.len()).expect("the limits keep a session far smaller");
        let Self { hasher, indices, chunks } = self;
        indices
            .insert_unique(hasher.hash_one(&key), index, |&index| hasher.hash_one(&entry(chunks, index).0));
        match chunks.last_mut() {
            Some(last) if last.len() < CHUNK_ENTRIES => last.push((key, value)),
            _ => chunks.push(vec![(key, value)]),
        }
    }

    /// The last entry takes the place of the one removed.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let Self { hasher, indices, chunks } = self;
        let found = indices.find_entry(hasher.hash_one(key), |&index| entry(chunks, index).0 == *key);
        let (index, _) = found.ok()?.remove();
        let last = chunks.last_mut()?.pop()?;
        chunks.pop_if(|chunk| chunk.is_empty());
        let last_index = indices.len();
        match indices.find_mut(hasher.hash_one(&last.0), |&other| other as usize == last_index) {
            Some(moved) => *moved = index,
            None => return Some(last.1),
        }
        Some(std::mem::replace(self.entry_mut(index), last).1)
    }

    pub fn shrink_to_fit(&mut self) {
        let Self { hasher, indices, chunks } = self;
        indices.shrink_to_fit(|&index| hasher.hash_one(&entry(chunks, index).0));
    }

    fn index_of(&self, key: &K) -> Option<u32> {
        self.indices.find(self.hasher.hash_one(key), |&index| entry(&self.chunks, index).0 == *key).copied()
    }

    fn entry_mut(&mut self, index: u32) -> &mut (K, V) {
        &mut self.chunks[index as usize / CHUNK_ENTRIES][index as usize % CHUNK_ENTRIES]
    }
}

fn entry<E>(chunks: &[Vec<E>], index: u32) -> &E {
    &chunks[index as usize / CHUNK_ENTRIES][index as usize % CHUNK_ENTRIES]
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for DenseMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.chunks.iter().flatten()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_behaves_as_a_hash_map_while_it_grows_over_several_chunks_and_empties() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (DenseMap::new(), HashMap::new());
        for step in 0..30_000 {
            let key = rng.u32(..5_000);
            assert_eq!(map.get_mut(&key), model.get_mut(&key));
            if rng.u8(..4) == 0 {
                assert_eq!(map.remove(&key), model.remove(&key));
            } else if map.get(&key).is_none() {
                map.insert(key, step);
                model.insert(key, step);
            }
            assert_eq!(map.len(), model.len());
        }
        assert!(map.chunks.len() > 2);
        for (key, value) in model {
            assert_eq!(map.remove(&key), Some(value));
            map.shrink_to_fit();
        }
        assert_eq!((map.chunks.len(), map.capacity()), (0, 0));
    }
}
