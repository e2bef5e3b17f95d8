//! Lists groups without loading or claiming any. A group that is loaded is asked for its status, on whichever node it
//! is. The status of any other is made from its row.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use leat_domain::access::Action;
use leat_domain::cluster::Role;
use leat_domain::group::{Definition, GroupError, GroupId, GroupStatus, Progress};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::lookups::Lookups;
use super::mailbox::Message;
use super::{FAN_OUT, Groups, STEP_TIMEOUT, measure, refused, within_step};
use crate::ports::GroupRow;
use crate::runtime::{Call, Owner};
use crate::{Caller, Error};

/// Groups in one call to their node.
const GROUPS_AT_ONCE: usize = 250;
/// For one such call to another node. `leat group list --watch` waits 3 s for the whole list.
const OTHER_NODE_TIMEOUT: Duration = Duration::from_secs(2);

type Listed = (GroupId, Result<GroupStatus, GroupError>);

/// Asks a node for the status of each of these groups, of which there is at least one. The answer is `None` for a group
/// that the node has not loaded.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct InspectLoaded(Vec<GroupId>);

impl Call for InspectLoaded {
    const NAME: &'static str = "inspect loaded groups";
    type Service = Groups;
    type Reply = Vec<Option<GroupStatus>>;

    fn role(&self) -> Role {
        Role::Group(self.0[0].clone())
    }

    async fn answer(self, groups: &Groups) -> Result<Self::Reply, Error> {
        let ask = |id: &GroupId| {
            let (reply, answer) = oneshot::channel();
            if let Some(task) = groups.0.tasks().get(id) {
                _ = task.send(Message::InspectIfLoaded(reply));
            }
            answer
        };
        let answers: Vec<_> = self.0.iter().map(ask).collect();
        Ok(join_all(answers).await.into_iter().map(Result::ok).collect())
    }
}

impl Groups {
    /// The groups that the caller may see, at an address or all, by name. A damaged one is listed with its error, and
    /// one whose node does not answer is marked.
    pub async fn list(&self, caller: &Caller, address: Option<&str>) -> Result<Vec<Listed>, Error> {
        self.0.gate.authorize(caller, Action::Inspect)?;
        let _turn = self.0.log.memory().turn_for_list(caller).await?;
        let mut listed = Vec::new();
        for row in self.rows(address).await? {
            if !row.deleted && self.may_monitor(caller, &row)? {
                listed.push((row.id.clone(), saved_status(&row)));
            }
        }
        listed.sort_by(|(first, _), (second, _)| first.cmp(second));
        self.inspect_loaded(&mut listed).await?;
        self.measure_all(listed).await
    }

    /// The status of a group that cannot be loaded, because claiming its role is a write.
    pub(super) async fn status_without_loading(
        &self,
        id: &GroupId,
        cause: &Error,
    ) -> Result<GroupStatus, Error> {
        let row = within_step(self.0.store.group(id)).await?.filter(|row| !row.deleted);
        let status = row.ok_or(GroupError::NotFound).and_then(|row| saved_status(&row));
        let status = status.map_err(|error| refused(id, error))?;
        Ok(GroupStatus { trouble: Some(format!("loading fails: {cause}")), ..status })
    }

    /// Replaces the saved status of each group that is loaded by its current one.
    async fn inspect_loaded(&self, listed: &mut [Listed]) -> Result<(), Error> {
        let mut by_role: HashMap<String, (&GroupId, &mut GroupStatus)> = HashMap::new();
        for (id, status) in listed {
            if let Ok(status) = status {
                by_role.insert(Role::Group(id.clone()).to_string(), (&*id, status));
            }
        }
        let mut inspections = Vec::new();
        for (owner, roles) in self.0.cluster.owners().await? {
            let groups = roles.iter().filter_map(|role| by_role.remove(role)).collect();
            inspections.push(self.inspect_at(owner, groups));
        }
        join_all(inspections).await;
        Ok(())
    }

    /// Once the node has failed to answer, it is not asked about the rest of its groups.
    async fn inspect_at(&self, owner: Option<Owner>, mut groups: Vec<(&GroupId, &mut GroupStatus)>) {
        let mut owner = owner.ok_or_else(|| "its node has only just joined".to_owned());
        for groups in groups.chunks_mut(GROUPS_AT_ONCE) {
            let ids = groups.iter().map(|(id, _)| GroupId::clone(id)).collect();
            let answer = match &owner {
                Ok(owner) => self.ask_owner(owner.clone(), ids).await,
                Err(cause) => Err(cause.clone()),
            };
            match answer {
                Ok(statuses) => {
                    for ((_, saved), current) in groups.iter_mut().zip(statuses) {
                        // The caller's rights were checked for the saved group, which may have been replaced since.
                        if let Some(current) = current
                            && current.definition.incarnation == saved.definition.incarnation
                        {
                            **saved = current;
                        }
                    }
                }
                Err(cause) => {
                    for (_, saved) in groups {
                        saved.is_unreachable = true;
                        saved.trouble = Some(format!("{cause}, so this status is from its last save"));
                    }
                    owner = Err(cause);
                }
            }
        }
    }

    async fn ask_owner(&self, owner: Owner, ids: Vec<GroupId>) -> Result<Vec<Option<GroupStatus>>, String> {
        let patience = if matches!(owner, Owner::ThisNode) { STEP_TIMEOUT } else { OTHER_NODE_TIMEOUT };
        match timeout(patience, owner.call(self, InspectLoaded(ids))).await {
            Ok(Ok(statuses)) => Ok(statuses),
            Ok(Err(Error::NoOwner(cause) | Error::Unanswered(cause))) => Err(cause),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("its node did not answer in {patience:?}")),
        }
    }

    async fn measure_all(&self, listed: Vec<Listed>) -> Result<Vec<Listed>, Error> {
        let lookups = &Lookups::new(&self.0.feed);
        let mut questions = HashSet::new();
        for (id, status) in &listed {
            if let Ok(status) = status {
                questions.extend(measure::stream_questions(id, status));
            }
        }
        lookups.prepare(questions).await?;
        let complete = |(id, status): Listed| async move {
            let status = match status {
                Ok(status) => Ok(within_step(measure::complete(lookups, &id, status)).await?),
                Err(damage) => Err(damage),
            };
            Ok::<_, Error>((id, status))
        };
        stream::iter(listed).map(complete).buffered(FAN_OUT).try_collect().await
    }
}

fn saved_status(row: &GroupRow) -> Result<GroupStatus, GroupError> {
    Ok(GroupStatus::of_saved(Definition::decode(&row.definition)?, Progress::decode(&row.progress)?))
}
