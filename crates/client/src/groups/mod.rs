//! Managing consumer groups.

mod info;
mod settings;
mod unfinished;

use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::info::{ConsumerInfo, GroupInfo, Lag, ParkedEvent};
pub use self::settings::{GroupOptions, GroupSettings, NewGroup, Strategy};
pub use self::unfinished::{UnfinishedEvent, UnfinishedState};
use crate::error::required;
use crate::pb::seek_group_request::To;
use crate::retry::Effect;
use crate::{Client, Result, Results, Start, pb};

/// Some of a group's parked events, by their [numbers](ParkedEvent::number).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// Every one.
    All,
    /// Those with a lower number.
    Before(u64),
    /// This one.
    Only(u64),
}

impl Selection {
    fn into_wire(self) -> Option<pb::ParkedSelection> {
        use pb::parked_selection::Selection as Kind;
        let selection = match self {
            Self::All => Kind::All(()),
            Self::Before(number) => Kind::Before(number),
            Self::Only(number) => Kind::Only(number),
        };
        Some(pb::ParkedSelection { selection: Some(selection) })
    }
}

/// Manages one consumer group, which need not exist yet. To consume it, see [`Client::consume`].
#[derive(Clone, Debug)]
pub struct Group {
    client: Client,
    name: pb::GroupName,
}

impl Client {
    /// The group of this name on a [source](crate::Source::named).
    pub fn group(&self, source: impl Into<String>, name: impl Into<String>) -> Group {
        Group { client: self.clone(), name: pb::GroupName { source: source.into(), name: name.into() } }
    }

    /// The groups on one source, or all, in the order of their sources and then of their names.
    pub async fn groups(&self, source: Option<&str>) -> Result<Vec<GroupInfo>> {
        let request = pb::ListGroupsRequest { source: source.unwrap_or_default().into() };
        let response: pb::ListGroupsResponse = self.unary("ListGroups", Effect::None, request).await?;
        response.groups.into_iter().map(GroupInfo::from_wire).collect()
    }
}

impl Group {
    fn name(&self) -> Option<pb::GroupName> {
        Some(self.name.clone())
    }

    /// Fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if the source has a group of this name.
    pub async fn create(&self, group: NewGroup) -> Result<()> {
        self.client
            .unary("CreateGroup", Effect::Once, pb::CreateGroupRequest { group: self.name(), ..group.0 })
            .await
    }

    /// Changes the settings that are given. Consumers rejoin, and their unsettled events are delivered again.
    pub async fn update(&self, options: GroupOptions) -> Result<()> {
        let request = pb::UpdateGroupRequest { group: self.name(), settings: Some(options.0) };
        self.client.unary("UpdateGroup", Effect::Idempotent, request).await
    }

    /// Removes the group with its progress and its parked events.
    pub async fn delete(&self) -> Result<()> {
        self.client.unary("DeleteGroup", Effect::Once, pb::DeleteGroupRequest { group: self.name() }).await
    }

    /// Settings, progress, lag, consumers and the oldest unfinished events.
    pub async fn info(&self) -> Result<GroupInfo> {
        let request = pb::GetGroupRequest { group: self.name() };
        let response: pb::GetGroupResponse = self.client.unary("GetGroup", Effect::None, request).await?;
        GroupInfo::from_wire(required(response.info, "info")?)
    }

    /// Stops deliveries. Consumers stay, and can settle what they hold.
    pub async fn pause(&self) -> Result<()> {
        self.client
            .unary("PauseGroup", Effect::Idempotent, pb::PauseGroupRequest { group: self.name() })
            .await
    }

    /// Undoes [`Group::pause`].
    pub async fn resume(&self) -> Result<()> {
        self.client
            .unary("ResumeGroup", Effect::Idempotent, pb::ResumeGroupRequest { group: self.name() })
            .await
    }

    /// Forgets all progress, and goes on from `start`. Parked events stay parked.
    pub async fn seek(&self, start: Start) -> Result<()> {
        self.seek_to(To::Start(start.into_wire())).await
    }

    /// As [`Group::seek`], to the first event that was created at `time` or later.
    pub async fn seek_to_time(&self, time: SystemTime) -> Result<()> {
        self.seek_to(To::Time(time.into())).await
    }

    async fn seek_to(&self, to: To) -> Result<()> {
        self.client
            .unary("SeekGroup", Effect::Once, pb::SeekGroupRequest { group: self.name(), to: Some(to) })
            .await
    }

    /// Finishes the [unfinished event](GroupInfo::oldest) at this position in the log, as an ack would. Consumers stay,
    /// and nothing else is delivered again.
    pub async fn skip(&self, position: u64) -> Result<()> {
        let request = pb::SkipGroupEventRequest { group: self.name(), position };
        self.client.unary("SkipGroupEvent", Effect::Once, request).await
    }

    /// As [`Group::skip`], but parks the event. An empty reason becomes one that says it was parked by request.
    pub async fn park(&self, position: u64, reason: &str) -> Result<()> {
        let request = pb::ParkGroupEventRequest { group: self.name(), position, reason: reason.into() };
        self.client.unary("ParkGroupEvent", Effect::Once, request).await
    }

    /// The parked events, oldest first. An event shows here within a second of being parked.
    pub fn parked(&self) -> Results<ParkedEvent> {
        let request = pb::ListParkedRequest { group: self.name(), from: 0 };
        let pages = self.client.pages("ListParked", request, |request, page: &pb::ListParkedResponse| {
            request.from = page.events.last().map_or(request.from, |last| last.number.saturating_add(1));
            true
        });
        pages.map_ok(|page| stream::iter(page.events).map(ParkedEvent::from_wire)).try_flatten().boxed()
    }

    /// Has parked events delivered again. It returns once the request is stored. An event that is deleted
    /// or expired is parked again instead.
    pub async fn replay_parked(&self, selection: Selection) -> Result<()> {
        let request = pb::ReplayParkedRequest { group: self.name(), selection: selection.into_wire() };
        self.client.unary("ReplayParked", Effect::Once, request).await
    }

    /// Gives parked events up. The events themselves stay in their streams.
    pub async fn discard_parked(&self, selection: Selection) -> Result<()> {
        let request = pb::DiscardParkedRequest { group: self.name(), selection: selection.into_wire() };
        self.client.unary("DiscardParked", Effect::Once, request).await
    }
}
