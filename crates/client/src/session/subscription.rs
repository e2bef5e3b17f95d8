//! What a session can subscribe to.

use crate::{Source, Start, pb};

/// Every event of a source, once and in order. Anything that converts to a [`Source`] converts to following
/// it from its beginning. A stream need not exist yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct Follow {
    request: pb::Follow,
    wants_progress: bool,
}

impl Follow {
    /// From the source's beginning.
    pub fn new(source: impl Into<Source>) -> Self {
        let request = pb::Follow { source: Some(source.into().into_wire()), ..pb::Follow::default() };
        Self { request, wants_progress: false }
    }

    /// For [`Start::End`], the end is fixed by the time that the subscription has caught up.
    pub fn start(mut self, start: Start) -> Self {
        self.request.start = Some(start.into_wire());
        self
    }

    /// Delivers the targets of links.
    pub fn resolve_links(mut self) -> Self {
        self.request.resolve_links = true;
        self
    }

    /// Has a session yield [`Update::Progress`](crate::Update::Progress).
    pub fn with_progress(self) -> Self {
        Self { wants_progress: true, ..self }
    }
}

impl<S: Into<Source>> From<S> for Follow {
    fn from(source: S) -> Self {
        Self::new(source)
    }
}

/// A share of a group's events, each at least once.
#[derive(Clone, Debug)]
#[must_use]
pub struct Consume(pb::Consume);

impl Consume {
    /// The group of this name on a [source](Source::named).
    pub fn new(source: impl Into<String>, group: impl Into<String>) -> Self {
        let group = pb::GroupName { source: source.into(), name: group.into() };
        Self(pb::Consume { group: Some(group), ..pb::Consume::default() })
    }

    /// The most unsettled events that the consumer wants. By default 100.
    pub fn window(self, window: u32) -> Self {
        Self(pb::Consume { window, ..self.0 })
    }

    /// Shown in the group's info.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self(pb::Consume { consumer_name: name.into(), ..self.0 })
    }
}

/// A [`Follow`] or a [`Consume`].
#[derive(Clone, Debug)]
pub struct Subscription {
    pub(super) kind: pb::add::Kind,
    pub(super) wants_progress: bool,
}

impl From<Follow> for Subscription {
    fn from(follow: Follow) -> Self {
        Self { kind: pb::add::Kind::Follow(follow.request), wants_progress: follow.wants_progress }
    }
}

impl From<Consume> for Subscription {
    fn from(consume: Consume) -> Self {
        Self { kind: pb::add::Kind::Consume(consume.0), wants_progress: false }
    }
}

/// Names a subscription within its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriptionId(pub(super) u64);
