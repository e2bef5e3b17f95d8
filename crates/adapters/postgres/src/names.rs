//! The numbers under which the database knows streams, categories and types.

use foldhash::HashMap;
use leat_domain::Commit;
use uuid::Uuid;

/// About 50,000 ordinary names. Past it, all are forgotten, and the database looks them up again.
const KNOWN_BYTES_MAX: usize = 4 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 48;

/// A commit's distinct names of one kind, each known by its place in the list, from 1.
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

/// Numbers from this store's own commits. They save up to a fifth of a large commit's time.
///
/// A restored database may give a number to another name. So they are offered only for a commit that follows
/// the last one here: if that swap goes in, the database holds every commit that they were learnt from.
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

    /// Once the commit is in. `found` has a number for each name, or none if nothing was looked up.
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
