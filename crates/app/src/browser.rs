//! Says what there is: streams, categories, event types and nodes. A caller sees only what it may read.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use leat_domain::access::Action;
use leat_domain::cluster::{NodeId, Role};
use leat_domain::{
    Category, Direction, EventRef, EventType, IndexName, LinkStream, Position, Revision, Source, StreamName,
    StreamState, Timestamp, check_name,
};

use crate::gate::Gate;
use crate::log::stream_states;
use crate::ports::{BrowseStore, EventMark, NameCount, NameKind, RoleStore, StoreError, StreamEnds, Subset};
use crate::{Caller, Error, Log};

const LIMIT_DEFAULT: u32 = 100;
const LIMIT_MAX: u32 = 1_000;
/// A page ends short after this many batches of names, if most of the streams are deleted.
const BATCHES_MAX: usize = 10;
/// How many streams with a maximum age are searched for their first event at once.
const FAN_OUT: usize = 2;
/// The first name after those that start with `$`.
const AFTER_SYSTEM_NAMES: &str = "%";

/// Stands for the empty category in `after`, where an empty text asks for the first page.
const AFTER_EMPTY_NAME: &str = "\0";

/// One page of a list of names.
#[derive(Clone, Debug, Default)]
pub struct NameQuery {
    pub prefix: String,
    /// Only names after this one. Empty for the first page.
    pub after: String,
    /// Zero for the default.
    pub limit: u32,
}

#[derive(Clone, Debug)]
pub struct Listed<T> {
    pub items: Vec<T>,
    /// The `after` of the next page. It is always a name that the caller may see.
    pub next: Option<String>,
}

#[derive(Clone, Debug)]
pub struct StreamInfo {
    pub name: StreamName,
    pub state: StreamState,
    /// The first and the last event that a read shows.
    pub shown: Option<(EventMark, EventMark)>,
    /// Hidden events count too.
    pub stored: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct LogInfo {
    pub head: Position,
    pub events: u64,
    pub now: Timestamp,
    pub is_importing: bool,
}

#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub id: NodeId,
    pub address: String,
    pub is_alive: bool,
    pub is_withdrawn: bool,
    pub is_this_node: bool,
    /// Each role's kind, and its name if the caller is an operator.
    pub roles: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Browser {
    store: Arc<dyn BrowseStore>,
    roles: Arc<dyn RoleStore>,
    node: NodeId,
    log: Log,
    gate: Gate,
}

impl NameQuery {
    /// The lowest name of the page, and its size.
    fn start(&self) -> Result<(String, usize), Error> {
        if !self.prefix.is_empty() {
            check_name("prefix", &self.prefix)?;
        }
        let after = match self.after.as_str() {
            "" => String::new(),
            AFTER_EMPTY_NAME => name_after(""),
            after if after.contains('\0') => {
                return Err(Error::InvalidRequest("no name contains a NUL".into()));
            }
            after => name_after(after),
        };
        let limit = match self.limit {
            0 => LIMIT_DEFAULT,
            1..=LIMIT_MAX => self.limit,
            _ => return Err(Error::InvalidRequest(format!("a page can have at most {LIMIT_MAX} names"))),
        };
        Ok((after.max(self.prefix.clone()), limit as usize))
    }
}

/// The lowest name above this one. No name contains a NUL.
pub(crate) fn name_after(name: &str) -> String {
    format!("{name}\u{1}")
}

impl Browser {
    pub(crate) fn new(
        store: Arc<dyn BrowseStore>,
        roles: Arc<dyn RoleStore>,
        node: NodeId,
        log: Log,
        gate: Gate,
    ) -> Self {
        Self { store, roles, node, log, gate }
    }

    pub async fn streams(
        &self,
        caller: &Caller,
        query: &NameQuery,
        include_deleted: bool,
    ) -> Result<Listed<StreamInfo>, Error> {
        self.gate.authorize(caller, Action::Inspect)?;
        let _turn = self.log.memory().turn_for_list(caller).await?;
        let (mut from, limit) = query.start()?;
        let (mut items, mut batches) = (Vec::new(), 0);
        loop {
            batches += 1;
            let fetch = |from: String, rows| self.stream_names(caller, &query.prefix, from, rows);
            let may_see = |name: &StreamName| self.gate.may_read(caller, name);
            let names = self.visible(&query.prefix, from, limit, fetch, StreamName::as_str, may_see).await?;
            let mut next = names.next;
            let mut states = self.states(names.items).await?;
            states.retain(|(_, state)| {
                state.last.is_some()
                    && (include_deleted || !(state.is_tombstoned() || state.is_soft_deleted()))
            });
            let room = limit - items.len();
            if states.len() > room {
                states.truncate(room);
                next = states.last().map(|(name, _)| name.to_string());
            }
            items.extend(self.describe(states).await?);
            match next {
                Some(last) if items.len() < limit && batches < BATCHES_MAX => from = name_after(&last),
                next => return Ok(Listed { items, next }),
            }
        }
    }

    /// A user whom the defaults shut out may see only a few among millions. So once [`Self::visible`] has had to read
    /// on, its names come from the ACLs in memory.
    async fn stream_names(
        &self,
        caller: &Caller,
        prefix: &str,
        from: String,
        rows: u32,
    ) -> Result<Vec<StreamName>, StoreError> {
        if rows == LIMIT_MAX
            && !prefix.starts_with('$')
            && let Some(login) = caller.login()
            && let Ok(Some(names)) =
                self.gate.read(|policy| policy.granted_streams(login, &from, rows as usize))
        {
            return Ok(names);
        }
        self.store.stream_names(&from, rows).await
    }

    /// Also for a stream that is deleted.
    pub async fn stream(&self, caller: &Caller, name: &StreamName) -> Result<StreamInfo, Error> {
        let source = Source::named(name.as_str())?;
        self.gate.authorize(caller, Action::Read(&source))?;
        if !matches!(source, Source::Stream(_)) {
            return Err(Error::InvalidRequest(format!("{name} is a view of the log, not a stream")));
        }
        let mut states = self.states(vec![name.clone()]).await?;
        states.retain(|(_, state)| state.last.is_some());
        let info = self.describe(states).await?.pop();
        self.catch_up().await?;
        self.gate.authorize(caller, Action::Read(&source))?;
        info.ok_or_else(|| Error::StreamNotFound(name.clone()))
    }

    /// The categories or types whose link stream or index the caller may read.
    pub async fn counts(
        &self,
        caller: &Caller,
        kind: NameKind,
        query: &NameQuery,
    ) -> Result<Listed<NameCount>, Error> {
        self.gate.authorize(caller, Action::Inspect)?;
        let _turn = self.log.memory().turn_for_list(caller).await?;
        let (from, limit) = query.start()?;
        let fetch = |from: String, rows| async move { self.store.name_counts(kind, &from, rows).await };
        let may_see = |count: &NameCount| {
            let may_read = |source: &Source| self.gate.authorize(caller, Action::Read(source)).is_ok();
            sources_of(kind, &count.name).is_some_and(|sources| sources.iter().any(may_read))
        };
        self.visible(&query.prefix, from, limit, fetch, |count| count.name.as_str(), may_see).await
    }

    pub async fn log(&self, caller: &Caller) -> Result<LogInfo, Error> {
        self.gate.authorize(caller, Action::Inspect)?;
        let head = self.log.head().await?;
        let now = self.log.now();
        let events = self.log.count(Position(1)..=head).await?;
        Ok(LogInfo { head, events, now, is_importing: self.log.is_importing() })
    }

    /// In the order of their addresses.
    pub async fn nodes(&self, caller: &Caller) -> Result<Vec<NodeInfo>, Error> {
        self.gate.authorize(caller, Action::Inspect)?;
        let _turn = self.log.memory().turn_for_list(caller).await?;
        self.log.check_health()?;
        let is_operator = self.gate.authorize(caller, Action::Operate).is_ok();
        let mut roles: HashMap<NodeId, Vec<(String, String)>> = HashMap::new();
        for (role, owner) in self.roles.owners().await? {
            let (kind, name) = Role::kind_and_name(&role);
            roles.entry(owner).or_default().push((kind.into(), if is_operator { name } else { "" }.into()));
        }
        let mut nodes = Vec::new();
        for (member, is_lapsed) in self.roles.members().await? {
            let mut roles = roles.remove(&member.id).unwrap_or_default();
            roles.sort();
            nodes.push(NodeInfo {
                id: member.id,
                address: member.address,
                is_alive: !is_lapsed,
                is_withdrawn: member.reach.is_withdrawn,
                is_this_node: member.id == self.node,
                roles,
            });
        }
        nodes.sort_by(|a, b| (&a.address, a.id).cmp(&(&b.address, b.id)));
        Ok(nodes)
    }

    /// The first `limit` items from `from` on that have the prefix and that the caller may see. It reads on past any
    /// number of others, since a page that ended among them would give one's name away.
    async fn visible<T, F: Future<Output = Result<Vec<T>, StoreError>>>(
        &self,
        prefix: &str,
        mut from: String,
        limit: usize,
        fetch: impl Fn(String, u32) -> F,
        name: fn(&T) -> &str,
        may_see: impl Fn(&T) -> bool,
    ) -> Result<Listed<T>, Error> {
        let is_left_out = |name: &str| prefix.is_empty() && name.starts_with('$');
        let mut items: Vec<T> = Vec::new();
        // One more than the page tells whether another page follows.
        let mut rows = limit + 1;
        loop {
            self.log.check_health()?;
            if is_left_out(&from) {
                from = AFTER_SYSTEM_NAMES.into();
            }
            let batch = fetch(from, rows.try_into().unwrap_or(LIMIT_MAX)).await?;
            self.catch_up().await?;
            let last = batch.last().map(name).filter(|last| batch.len() == rows && last.starts_with(prefix));
            let next = last.map(name_after);
            let is_wanted =
                |item: &T| name(item).starts_with(prefix) && !is_left_out(name(item)) && may_see(item);
            items.extend(batch.into_iter().filter(is_wanted));
            if items.len() > limit {
                items.truncate(limit);
                let last = items.last().map(name).filter(|last| !last.is_empty()).unwrap_or(AFTER_EMPTY_NAME);
                return Ok(Listed { next: Some(last.to_owned()), items });
            }
            let Some(next) = next else { return Ok(Listed { items, next: None }) };
            (from, rows) = (next, LIMIT_MAX as usize);
        }
    }

    /// Call this between reading a name and checking the right to it: its ACL may be as new as the name.
    async fn catch_up(&self) -> Result<(), Error> {
        if self.gate.is_enforced() { self.gate.catch_up().await } else { Ok(()) }
    }

    async fn states(&self, names: Vec<StreamName>) -> Result<Vec<(StreamName, StreamState)>, Error> {
        let states = stream_states(self.log.store()?, &names).await?;
        Ok(names.into_iter().zip(states).collect())
    }

    async fn describe(&self, streams: Vec<(StreamName, StreamState)>) -> Result<Vec<StreamInfo>, Error> {
        let first_kept = |(stream, state): &(StreamName, StreamState)| EventRef {
            stream: stream.clone(),
            revision: state.retention.first_kept(state.last.unwrap_or_default()),
        };
        let from: Vec<EventRef> = streams.iter().map(first_kept).collect();
        let ends = self.store.stream_ends(&from).await?;
        let mut infos = Vec::new();
        for ((name, state), ends) in streams.into_iter().zip(ends) {
            infos.push(self.info(name, state, ends));
        }
        stream::iter(infos).buffered(FAN_OUT).try_collect().await
    }

    async fn info(
        &self,
        name: StreamName,
        state: StreamState,
        ends: StreamEnds,
    ) -> Result<StreamInfo, Error> {
        let stored = ends.oldest.zip(ends.newest).map_or(0, |(oldest, newest)| span(oldest, newest.revision));
        let mut shown = ends.first.zip(ends.newest);
        if let Some((first, last)) = shown
            && let Some(oldest) = state.retention.oldest_kept(self.log.now())
            && first.created < oldest
        {
            let (subset, end) = (Subset::Stream(name.clone()), last.revision.into());
            let start = self.log.seek_time(&subset, first.revision.into()..=end, oldest).await?;
            let first = self.log.peek(&subset, start..=end, Direction::Forwards).await?;
            let first = first.map(|event| EventMark {
                revision: event.revision,
                position: event.position,
                created: event.created,
            });
            shown = first.zip(Some(last));
        }
        Ok(StreamInfo { name, state, shown, stored })
    }
}

impl StreamInfo {
    /// How many events a read shows, unless revisions are missing from among them.
    pub fn events(&self) -> u64 {
        self.shown.map_or(0, |(first, last)| span(first.revision, last.revision))
    }
}

fn span(first: Revision, last: Revision) -> u64 {
    last.next().0.saturating_sub(first.0)
}

fn sources_of(kind: NameKind, name: &str) -> Option<[Source; 2]> {
    Some(match kind {
        NameKind::Category => {
            let category = Category::new(name).ok()?;
            [
                Source::Links(LinkStream::Category(category.clone())),
                Source::Index(IndexName::Category(category)),
            ]
        }
        NameKind::Type => {
            let event_type = EventType::new(name).ok()?;
            [Source::Links(LinkStream::Type(event_type.clone())), Source::Index(IndexName::Type(event_type))]
        }
    })
}
