//! Looking into the JSON of events.

use serde::Deserialize;

/// The text without the UTF-8 byte-order mark that .NET and some editors put first.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Use this for whatever a client wrote, so that JSON reads the same with a byte-order mark as without.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_slice(without_bom(json))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mark_at_the_start_is_dropped() {
        assert_eq!(parse::<String>("\u{feff}\"\u{feff}a\"".as_bytes()).unwrap(), "\u{feff}a");
        assert_eq!(parse::<u8>(b"7").unwrap(), 7);
    }
}
