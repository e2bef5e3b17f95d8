//! Access to groups. Whoever may read a group's source may read its events. Operators may also see its name and state.

use leat_domain::access::{AccessError, Action};
use leat_domain::group::{Definition, GroupId};
use leat_domain::{LOG_NAME, Source};

use super::{Groups, within_step};
use crate::gate::ReadPermit;
use crate::ports::GroupRow;
use crate::{Caller, Error};

impl Groups {
    /// Runs `call` if the caller may see the group.
    pub(super) async fn as_monitor<T>(
        &self,
        caller: &Caller,
        id: &GroupId,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if self.0.gate.authorize(caller, Action::Operate).is_ok() {
            return call.await;
        }
        let (answer, _) = self.as_reader(caller, id, call).await?;
        Ok(answer)
    }

    /// As [`Self::as_monitor`], for a group whose row is at hand.
    pub(super) fn may_monitor(&self, caller: &Caller, row: &GroupRow) -> Result<bool, Error> {
        let gate = &self.0.gate;
        if gate.authorize(caller, Action::Operate).is_ok() {
            return Ok(true);
        }
        let may_read = |source: &Source| match gate.authorize(caller, Action::Read(source)) {
            Err(Error::Access(AccessError::Denied { .. })) => Ok(false),
            outcome => outcome.map(|()| true),
        };
        if may_read(&Source::named(row.id.address())?)? {
            return Ok(true);
        }
        match Definition::decode(&row.definition) {
            Ok(definition) if row.id.address() == LOG_NAME => may_read(&definition.source),
            _ => Ok(false),
        }
    }

    /// Runs `call` if the caller may read the group's source. There is no permit on a server without logins.
    pub(super) async fn as_reader<T>(
        &self,
        caller: &Caller,
        id: &GroupId,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<(T, Option<ReadPermit>), Error> {
        let gate = &self.0.gate;
        gate.authorize(caller, Action::Inspect)?;
        if !gate.is_enforced() {
            return Ok((call.await?, None));
        }
        let denial = match ReadPermit::new(gate, caller, Source::named(id.address())?) {
            Ok(permit) => return Ok((call.await?, Some(permit))),
            Err(denial) if id.address() == LOG_NAME => denial,
            Err(denial) => return Err(denial),
        };
        // A group at the address `$all` may really be on an index, which has its own ACL. Every refusal is the same, so
        // that none reveals whether the group exists, or what its source is.
        let Some(checked) = self.stored_definition(id).await? else { return Err(denial) };
        let Ok(permit) = ReadPermit::new(gate, caller, checked.source) else { return Err(denial) };
        let answer = call.await?;
        // The group may have been replaced meanwhile by one of the same name on another source.
        match self.stored_definition(id).await? {
            Some(current) if current.incarnation == checked.incarnation => Ok((answer, Some(permit))),
            _ => Err(denial),
        }
    }

    /// `None` if the group is missing or damaged.
    async fn stored_definition(&self, id: &GroupId) -> Result<Option<Definition>, Error> {
        let row = within_step(self.0.store.group(id)).await?;
        Ok(row.and_then(|row| Definition::decode(&row.definition).ok()))
    }
}
