use std::num::NonZeroU32;

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher as _, PasswordVerifier, phc};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leat_app::ports::PasswordHasher;
use leat_domain::access::{Password, PasswordHash};
use ring::pbkdf2;

const IMPORTED_ROUNDS: NonZeroU32 = NonZeroU32::new(1_000).unwrap();
const IMPORTED_DIGEST_BYTES: usize = 20;

/// Argon2id, with 19 MiB and two passes. Each hash records its cost parameters, so they can be raised later.
pub struct Argon2Hasher;

impl PasswordHasher for Argon2Hasher {
    fn hash(&self, password: &Password) -> PasswordHash {
        let hash = Argon2::default().hash_password(password.expose());
        PasswordHash(hash.expect("the password is short, and the system has randomness").to_string())
    }

    fn verify(&self, password: &Password, hash: &PasswordHash) -> bool {
        if hash.is_imported() {
            // Or the time taken would tell that the user exists.
            self.hash(password);
            return matches_imported_hash(password, hash);
        }
        phc::PasswordHash::new(&hash.0)
            .is_ok_and(|hash| Argon2::default().verify_password(password.expose(), &hash).is_ok())
    }
}

/// For KurrentDB's hashes, which are quick to check.
pub fn matches_imported_hash(password: &Password, hash: &PasswordHash) -> bool {
    let parts = hash.0.strip_prefix(PasswordHash::IMPORTED_PREFIX).and_then(|rest| rest.split_once('$'));
    let Some((salt, digest)) = parts else { return false };
    let (Ok(salt), Ok(digest)) = (BASE64_STANDARD.decode(salt), BASE64_STANDARD.decode(digest)) else {
        return false;
    };
    digest.len() == IMPORTED_DIGEST_BYTES
        && pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA1, IMPORTED_ROUNDS, &salt, password.expose(), &digest)
            .is_ok()
}
