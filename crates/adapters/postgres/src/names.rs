//! A cache of the database's ids for streams, categories and types.

use foldhash::HashMap;
use leat_domain::Commit;
use uuid::Uuid;

/// Enough for about 50,000 ordinary names. Beyond it the cache is cleared, and the database looks the names up again.
const KNOWN_BYTES_MAX: usize = 4 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 48;

/// A commit's distinct names of one kind. Events refer to a name by its index in the list, from 1.
#[derive(Default)]
pub struct Names<'a> {
    pub list: Vec<&'a str>,
    places: HashMap<&'a str, i32>,
}

impl<'a> Names<'a> {
    pub fn place(&mut self, name: &'a str) -> i32 {
        *self.places.entry(name).or_insert_with(|| {
            self.list.push(name);
            self.list.len() as i32
        })
    }
}

/// Streams, categories and types, in that order.
pub type ByKind<T> = [T; 3];

/// Ids learnt from this store's own commits. Sending them saves up to a fifth of a large commit's time.
///
/// A restored database may give an id to another name. So ids are sent only with a commit that directly follows the
/// last one seen here: if that swap succeeds, the database holds every commit that they were learnt from.
#[derive(Default)]
pub struct KnownIds {
    token: Uuid,
    ids: ByKind<HashMap<Box<str>, i64>>,
    bytes: usize,
}

impl KnownIds {
    pub fn offer(&mut self, commit: &Commit, names: &ByKind<Names<'_>>) -> ByKind<Vec<Option<i64>>> {
        if commit.after.token != self.token || self.bytes > KNOWN_BYTES_MAX {
            *self = Self { token: commit.after.token, ..Self::default() };
        }
        std::array::from_fn(|kind| {
            names[kind].list.iter().map(|&name| self.ids[kind].get(name).copied()).collect()
        })
    }

    /// Call this once the commit is stored. `found` has an id for each name, or is empty if nothing was looked up.
    pub fn learn(&mut self, commit: &Commit, names: &ByKind<Names<'_>>, found: Vec<i64>) {
        if commit.after.token != self.token {
            return;
        }
        self.token = commit.head.token;
        let mut found = found.into_iter();
        for (ids, names) in self.ids.iter_mut().zip(names) {
            for (&name, id) in names.list.iter().zip(&mut found) {
                if self.bytes <= KNOWN_BYTES_MAX && !ids.contains_key(name) {
                    ids.insert(name.into(), id);
                    self.bytes += ENTRY_OVERHEAD_BYTES + name.len();
                }
            }
        }
    }
}
