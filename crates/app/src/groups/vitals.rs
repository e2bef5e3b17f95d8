//! A group in the few numbers that monitoring wants.

use leat_domain::Offset;
use leat_domain::cluster::Role;
use leat_domain::group::{GroupError, GroupId};

use super::{Groups, Lag, info, within_step};
use crate::Error;

#[derive(Clone, Copy, Debug, Default)]
pub struct GroupVitals {
    /// Its row is damaged, its source cannot be read, or its progress cannot be saved.
    pub is_failing: bool,
    pub is_paused: bool,
    pub consumers: usize,
    pub in_flight: usize,
    /// Since it was loaded on this node.
    pub deliveries: u64,
    pub retries: u64,
    /// Everything before this is finished.
    pub floor: Option<Offset>,
    pub lag: Option<Lag>,
    pub parked: Option<u64>,
}

impl Groups {
    /// Each group has one home, so between them the nodes report each once.
    pub(crate) async fn at_home(&self) -> Result<Vec<GroupId>, Error> {
        let ids = self.rows(None).await?.into_iter().filter(|row| !row.deleted).map(|row| row.id);
        Ok(ids.filter(|id| !self.0.cluster.is_away_from_home(&Role::Group(id.clone()))).collect())
    }

    pub(crate) async fn vitals(&self, id: &GroupId) -> Result<GroupVitals, Error> {
        let state = match self.inspect(id).await {
            Err(Error::Group { error: GroupError::Damaged { .. }, .. }) => {
                return Ok(GroupVitals { is_failing: true, ..GroupVitals::default() });
            }
            state => state?,
        };
        let lag = match within_step(info::lag(&self.0.feed, &state)).await {
            Err(error) if error.is_transient() => return Err(error),
            lag => lag.ok(),
        };
        Ok(GroupVitals {
            is_failing: lag.is_none() || state.trouble.is_some(),
            is_paused: state.definition.paused,
            consumers: state.consumers.len(),
            in_flight: state.census.in_flight,
            deliveries: state.throughput.total,
            retries: state.retries,
            floor: Some(state.progress.floor()),
            lag,
            parked: Some(within_step(info::parked(&self.0.feed, id, &state)).await?),
        })
    }
}
