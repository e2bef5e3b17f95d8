use leat_domain::access::{Password, PasswordHash};

/// Calls take much processor time, on purpose, and do not wait.
#[cfg_attr(test, mockall::automock)]
pub trait PasswordHasher: Send + Sync + 'static {
    /// With a new salt each time.
    fn hash(&self, password: &Password) -> PasswordHash;

    /// False also for a hash that it cannot read.
    fn verify(&self, password: &Password, hash: &PasswordHash) -> bool;
}
