//! What metrics ask about groups.

use std::sync::Arc;

use leat_domain::cluster::Role;
use leat_domain::group::{GroupError, GroupId, GroupStatus};

use super::Groups;
use crate::ports::GroupRow;
use crate::{Caller, Error};

impl Groups {
    /// The groups whose home is this node. Each group has one home, so the cluster reports each group once.
    pub(crate) async fn at_home(&self) -> Result<Vec<GroupRow>, Error> {
        let mut rows = self.rows(None).await?;
        rows.retain(|row| !row.deleted && !self.0.cluster.is_away_from_home(&Role::Group(row.id.clone())));
        Ok(rows)
    }

    /// The group's status, or `None` if its row is damaged.
    pub(crate) async fn sample(&self, id: &GroupId) -> Result<Option<Arc<GroupStatus>>, Error> {
        match self.status(&Caller::Internal, id).await {
            Ok(status) => Ok(Some(Arc::new(status))),
            Err(Error::Group { error: GroupError::Damaged { .. }, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
