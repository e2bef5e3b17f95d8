//! Who may have a group's events: whoever may read its source.

use leat_domain::access::Action;
use leat_domain::group::{Definition, GroupError, GroupId};
use leat_domain::{LOG_NAME, Source};

use super::{Groups, refused, within_step};
use crate::gate::Pass;
use crate::{Caller, Error};

impl Groups {
    /// Runs `call` if the caller may read the group's source. There is no pass where nothing is checked.
    pub(super) async fn as_reader<T>(
        &self,
        caller: &Caller,
        id: &GroupId,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<(T, Option<Pass>), Error> {
        let gate = &self.0.gate;
        if !gate.is_enforced() {
            return Ok((call.await?, None));
        }
        let denial = match Pass::new(gate, caller, Source::named(id.address())?) {
            Ok(permit) => return Ok((call.await?, Some(permit))),
            Err(denial) if id.address() == LOG_NAME => denial,
            Err(denial) => return Err(denial),
        };
        // A group at this address can be on an index, which is granted apart from the log.
        gate.authorize(caller, Action::Inspect)?;
        let checked = self.stored_definition(id).await?;
        let permit = Pass::new(gate, caller, checked.source)?;
        let answer = call.await?;
        // Meanwhile, a group on something else may have taken its name.
        match self.stored_definition(id).await?.incarnation == checked.incarnation {
            true => Ok((answer, Some(permit))),
            false => Err(denial),
        }
    }

    async fn stored_definition(&self, id: &GroupId) -> Result<Definition, Error> {
        let row = within_step(self.0.store.group(id)).await?.ok_or(GroupError::NotFound);
        row.and_then(|row| Definition::decode(&row.definition)).map_err(|error| refused(id, error))
    }
}
