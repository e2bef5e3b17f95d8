//! The clear-text header of an MLS message (RFC 9420, section 6), as far as its content type.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

const MLS_1_0: u64 = 1;
const PUBLIC_MESSAGE: u64 = 1;
const PRIVATE_MESSAGE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Application,
    Proposal,
    Commit,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum MlsError {
    #[error("it ends within its header")]
    Truncated,
    #[error("its {field} is {value}")]
    Unknown { field: Cow<'static, str>, value: u64 },
}

pub(super) fn content_of(message: &[u8]) -> Result<Content, MlsError> {
    let unknown = |field: &'static str, value: u64| Err(MlsError::Unknown { field: field.into(), value });
    let mut rest = Reader(message);
    let version = rest.number(2)?;
    if version != MLS_1_0 {
        return unknown("version", version);
    }
    let format = rest.number(2)?;
    if format != PUBLIC_MESSAGE && format != PRIVATE_MESSAGE {
        return unknown("wire format", format);
    }
    let _group_id = rest.vector()?;
    let _epoch = rest.number(8)?;
    if format == PUBLIC_MESSAGE {
        let _sender_index = match rest.number(1)? {
            1 | 2 => rest.take(4)?,
            3 | 4 => &[],
            other => return unknown("sender type", other),
        };
        let _authenticated_data = rest.vector()?;
    }
    match rest.number(1)? {
        1 => Ok(Content::Application),
        2 => Ok(Content::Proposal),
        3 => Ok(Content::Commit),
        other => unknown("content type", other),
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8], MlsError> {
        self.0.split_off(..bytes).ok_or(MlsError::Truncated)
    }

    fn number(&mut self, bytes: usize) -> Result<u64, MlsError> {
        Ok(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The top two bits of the length say whether it takes 1, 2, 4 or 8 bytes.
    fn vector(&mut self) -> Result<&'a [u8], MlsError> {
        let first = self.number(1)?;
        let more = (1 << (first >> 6)) - 1;
        let length = (first & 0x3f) << (8 * more) | self.number(more)?;
        self.take(usize::try_from(length).unwrap_or(usize::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(format: u8, group: &[u8], after_epoch: &[u8]) -> Vec<u8> {
        [&[0, 1, 0, format], group, &[0; 8], after_epoch].concat()
    }

    #[test]
    fn the_content_type_is_found_behind_every_form_of_header() {
        for group in [&[1, 7][..], &[0x40, 1, 7], &[0x80, 0, 0, 1, 7], &[0xc0, 0, 0, 0, 0, 0, 0, 1, 7]] {
            assert_eq!(content_of(&message(2, group, &[1])), Ok(Content::Application));
        }
        assert_eq!(content_of(&message(1, &[0], &[1, 0, 0, 0, 9, 2, 1, 1, 3])), Ok(Content::Commit));
        assert_eq!(content_of(&message(1, &[0], &[3, 0, 2])), Ok(Content::Proposal));
    }

    #[test]
    fn a_cut_or_strange_header_is_refused() {
        let whole = message(1, &[2, 7, 7], &[1, 0, 0, 0, 9, 1, 5, 1]);
        for length in 0..whole.len() {
            assert_eq!(content_of(&whole[..length]), Err(MlsError::Truncated));
        }
        assert_eq!(content_of(&message(2, &[0xff; 8], &[1])), Err(MlsError::Truncated));
        assert_eq!(content_of(&message(3, &[0], &[1])).unwrap_err().to_string(), "its wire format is 3");
        assert_eq!(content_of(&message(2, &[0], &[4])).unwrap_err().to_string(), "its content type is 4");
        assert_eq!(content_of(&[0, 2, 0, 2]).unwrap_err().to_string(), "its version is 2");
    }
}
