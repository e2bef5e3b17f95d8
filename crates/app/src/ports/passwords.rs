use leat_domain::access::{Password, PasswordHash};

/// Calls are CPU-bound and deliberately slow. They do no I/O.
#[cfg_attr(test, mockall::automock)]
pub trait PasswordHasher: Send + Sync + 'static {
    /// With a new salt each time.
    fn hash(&self, password: &Password) -> PasswordHash;

    /// False also for a hash that it cannot read.
    fn verify(&self, password: &Password, hash: &PasswordHash) -> bool;
}
