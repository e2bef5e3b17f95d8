//! HTTP's Basic scheme, which every API uses on every transport.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leat_app::{Access, Caller, Client, Error};

/// Who is calling, by the value of the `authorization` header.
pub async fn log_in(access: &Access, client: &Client, authorization: Option<&[u8]>) -> Result<Caller, Error> {
    // A header that cannot be decoded counts as a wrong login, not as a missing one.
    let text = authorization.filter(|_| access.needs_logins()).map(|value| basic(value).unwrap_or_default());
    access.log_in(client, text.as_deref().map(|text| text.split_once(':').unwrap_or_default())).await
}

fn basic(value: &[u8]) -> Option<String> {
    let (_, encoded) = str::from_utf8(value)
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}
