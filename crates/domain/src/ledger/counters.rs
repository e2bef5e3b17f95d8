//! The latest revisions, ordinals and sequences, and the writer's cache of them.

use std::collections::HashSet;
use std::hash::Hash;

use hashlink::LruCache;

use crate::{Category, EventType, Ordinal, Ordinals, Revision, StreamName, StreamState, Write};

/// The writer's cache's size for each kind of counter. A miss costs its commit a lookup.
const CACHED_MAX: usize = 65_536;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CounterNames {
    /// Never a metadata stream, whose state follows from that of its subject.
    pub streams: Vec<StreamName>,
    pub categories: Vec<Category>,
    pub types: Vec<EventType>,
    pub originators: Vec<u32>,
}

impl CounterNames {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The highest numbers ever given out, in the order of the [`CounterNames`] asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub streams: Vec<StreamState>,
    pub categories: Vec<Option<Ordinal>>,
    pub types: Vec<Option<Ordinal>>,
    pub originators: Vec<Option<u64>>,
}

/// Trimmed only after a batch is planned, so that no counter is evicted between being loaded and being used.
#[derive(Debug)]
pub(super) struct Cache {
    streams: LruCache<StreamName, StreamState>,
    categories: LruCache<Category, Option<Ordinal>>,
    types: LruCache<EventType, Option<Ordinal>>,
    originators: LruCache<u32, Option<u64>>,
    size: usize,
}

const LOADED: &str = "counters are loaded before a batch is planned";

impl Default for Cache {
    fn default() -> Self {
        Self::new(CACHED_MAX)
    }
}

impl Cache {
    pub fn new(size: usize) -> Self {
        Self {
            streams: LruCache::new_unbounded(),
            categories: LruCache::new_unbounded(),
            types: LruCache::new_unbounded(),
            originators: LruCache::new_unbounded(),
            size,
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.size);
    }

    pub fn missing(&self, writes: &[&Write]) -> CounterNames {
        let parts = || writes.iter().copied().flat_map(Write::parts);
        let events = || parts().flat_map(|part| &part.events);
        let categories = parts().map(|part| part.stream.category());
        let uncached: HashSet<&str> =
            categories.filter(|name| !self.categories.contains_key(*name)).collect();
        CounterNames {
            streams: absent(
                &self.streams,
                writes.iter().copied().flat_map(Write::streams).map(StreamName::subject),
            ),
            categories: uncached.into_iter().map(Category::unchecked).collect(),
            types: absent(&self.types, events().map(|event| event.event_type.clone())),
            originators: absent(
                &self.originators,
                events().filter_map(|event| Some(event.origin?.originator)),
            ),
        }
    }

    pub fn learn(&mut self, names: CounterNames, counters: Counters) {
        self.streams.extend(names.streams.into_iter().zip(counters.streams));
        self.categories.extend(names.categories.into_iter().zip(counters.categories));
        self.types.extend(names.types.into_iter().zip(counters.types));
        self.originators.extend(names.originators.into_iter().zip(counters.originators));
    }

    pub fn forget(&mut self, names: &CounterNames) {
        names.streams.iter().for_each(|stream| _ = self.streams.remove(stream));
        names.categories.iter().for_each(|category| _ = self.categories.remove(category));
        names.types.iter().for_each(|event_type| _ = self.types.remove(event_type));
        names.originators.iter().for_each(|originator| _ = self.originators.remove(originator));
    }

    /// For a stream that was assumed. Like the next two, it does nothing if the counter has been evicted since.
    pub fn correct_stream(&mut self, stream: &StreamName, found: &StreamState, shift: u64) {
        if let Some(state) = self.streams.peek_mut(stream) {
            *state = StreamState { last: state.last.map(|last| Revision(last.0 + shift)), ..*found };
        }
    }

    pub fn shift_category(&mut self, category: &Category, shift: u64) {
        if let Some(Some(last)) = self.categories.peek_mut(category) {
            last.0 += shift;
        }
    }

    pub fn shift_type(&mut self, event_type: &EventType, shift: u64) {
        if let Some(Some(last)) = self.types.peek_mut(event_type) {
            last.0 += shift;
        }
    }

    pub fn stream(&self, stream: &StreamName) -> StreamState {
        let subject = self.streams.peek(&stream.subject()).expect(LOADED);
        if stream.is_metadata() { subject.of_metadata_stream() } else { *subject }
    }

    pub fn stream_mut(&mut self, subject: &StreamName) -> &mut StreamState {
        self.streams.get_mut(subject).expect(LOADED)
    }

    pub fn last_sequence(&mut self, originator: u32) -> &mut Option<u64> {
        self.originators.get_mut(&originator).expect(LOADED)
    }

    pub fn last_in_category(&mut self, category: &str) -> &mut Option<Ordinal> {
        self.categories.get_mut(category).expect(LOADED)
    }

    pub fn last_in_type(&mut self, event_type: &EventType) -> &mut Option<Ordinal> {
        self.types.get_mut(event_type).expect(LOADED)
    }

    pub fn take_ordinals(&mut self, stream: &StreamName, event_type: &EventType) -> Ordinals {
        let take = |last: &mut Option<Ordinal>| *last.insert(last.map_or(Ordinal::ZERO, Ordinal::next));
        Ordinals {
            in_category: take(self.last_in_category(stream.category())),
            in_type: take(self.last_in_type(event_type)),
        }
    }

    pub fn trim(&mut self) {
        trim(&mut self.streams, self.size);
        trim(&mut self.categories, self.size);
        trim(&mut self.types, self.size);
        trim(&mut self.originators, self.size);
    }
}

fn absent<K: Hash + Eq, V>(cache: &LruCache<K, V>, keys: impl Iterator<Item = K>) -> Vec<K> {
    keys.filter(|key| !cache.contains_key(key)).collect::<HashSet<K>>().into_iter().collect()
}

fn trim<K: Hash + Eq, V>(cache: &mut LruCache<K, V>, size: usize) {
    while cache.len() > size {
        cache.remove_lru();
    }
}
