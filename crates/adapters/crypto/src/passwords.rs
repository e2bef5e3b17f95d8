use argon2::Argon2;
use argon2::password_hash::{PasswordHasher as _, PasswordVerifier, phc};
use leat_app::ports::PasswordHasher;
use leat_domain::access::{Password, PasswordHash};

/// Argon2id, with 19 MiB and two passes. Each hash records its cost parameters, so they can be raised later.
pub struct Argon2Hasher;

impl PasswordHasher for Argon2Hasher {
    fn hash(&self, password: &Password) -> PasswordHash {
        let hash = Argon2::default().hash_password(password.expose());
        PasswordHash(hash.expect("the password is short, and the system has randomness").to_string())
    }

    fn verify(&self, password: &Password, hash: &PasswordHash) -> bool {
        phc::PasswordHash::new(&hash.0)
            .is_ok_and(|hash| Argon2::default().verify_password(password.expose(), &hash).is_ok())
    }
}
