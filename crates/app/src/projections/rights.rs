//! What a projection may read and write: what its author may, at this moment.

use leat_domain::access::{AccessError, Action, Author, Login, LoginName, Policy};
use leat_domain::projection::{Input, Projection, Selection};
use leat_domain::{Position, Source, Write};

use crate::gate::Gate;
use crate::ports::StoreError;
use crate::{Caller, Error, ErrorKind};

#[derive(Clone)]
pub(super) struct Rights {
    gate: Gate,
    author: Option<LoginName>,
    pub is_system: bool,
}

impl Rights {
    pub fn of(projection: &Projection, gate: &Gate) -> Self {
        Self {
            gate: gate.clone(),
            author: projection.query.author.clone(),
            is_system: projection.system().is_some(),
        }
    }

    /// Whether the error will come again until someone changes the projection, its author's rights or a stream. Nothing
    /// was written.
    pub fn is_refusal(error: &Error) -> bool {
        matches!(error, Error::Access(_) | Error::InvalidWrite(_))
            || (matches!(error, Error::Refused(_)) && error.kind() != ErrorKind::Conflict)
    }

    /// Fails if the author may not read a source. Takes out the events that a client of that name would not get.
    pub async fn screen(
        &self,
        selection: &Selection,
        inputs: &mut Vec<Input>,
        through: Position,
    ) -> Result<(), Error> {
        let targets = inputs.iter().map(|input| input.event.position);
        self.gate.await_policy(targets.fold(through, Position::max)).await?;
        self.check(|policy, login| {
            selection.sources().iter().try_for_each(|source| policy.check(login, Action::Read(source)))?;
            if !selection.is_all() {
                let may_read = |stream| policy.check(login, Action::Read(&Source::Stream(stream))).is_ok();
                let may_read_link =
                    |input: &Input| input.link.as_ref().is_none_or(|link| may_read(link.stream.clone()));
                // A deletion shows nothing of the metadata that made it.
                let shown = |input: &Input| match input.is_deletion {
                    true => input.event.stream.subject(),
                    false => input.event.stream.clone(),
                };
                inputs.retain(|input| may_read(shown(input)) && may_read_link(input));
            }
            Ok(())
        })
        .map(drop)
    }

    /// Makes the checks that a client's write gets, and leaves those on metadata to the ledger in the same way.
    pub async fn authorize(&self, write: &mut Write) -> Result<(), Error> {
        if write.sets_metadata() {
            self.gate.catch_up().await?;
        }
        let author: Option<Option<Author>> = self.check(|policy, login| {
            policy.check(login, Action::Write(write))?;
            policy.author(login)
        })?;
        if let Some(author) = author.flatten().filter(|_| write.sets_metadata()) {
            write.set_author(author);
        }
        Ok(())
    }

    /// `None` if nothing is checked. All happens in one look at the policy, which is empty while it is loaded again: a
    /// refusal then would fault the projection, or make it skip an event.
    fn check<T>(
        &self,
        check: impl FnOnce(&Policy, Option<&Login>) -> Result<T, AccessError>,
    ) -> Result<Option<T>, Error> {
        if self.is_system {
            return Ok(None);
        } else if !self.gate.is_enforced() {
            // This fails on a node without logins that has found users.
            return self.gate.authorize(&Caller::Anonymous, Action::Inspect).map(|()| None);
        }
        let checked = self.gate.read(|policy| -> Result<T, Error> {
            if policy.users.is_empty() {
                return Err(StoreError::Unavailable("this node is loading users and ACLs".into()).into());
            }
            let invalid = |cause: String| {
                AccessError::Invalid(format!("{cause}: update the projection to become its author"))
            };
            let name = self.author.clone().ok_or_else(|| invalid("it has no author".into()))?;
            // A new password ends an author's logins, but not its projections.
            let account = policy.users.account(&name).filter(|account| !account.disabled);
            let epoch =
                account.ok_or_else(|| invalid(format!("its author '{name}' is disabled or deleted")))?.epoch;
            Ok(check(policy, Some(&Login { name, epoch }))?)
        });
        checked.ok().transpose()
    }
}
