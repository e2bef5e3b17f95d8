//! Splits input into JSON objects. They may be one to a line, pretty-printed one after another, or in arrays.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::values::BYTE_ORDER_MARK;

/// Room for the largest event in base64, and under what one request may be.
const RECORD_BYTES_MAX: u64 = 24 << 20;
const NOT_UTF8: &str = "it is not UTF-8 text: save the file as UTF-8";

/// What may come next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    /// An object, an array or the end.
    Anything,
    FirstItem,
    CommaOrBracket,
    Item,
}

pub struct Records<R> {
    pub input: BufReader<R>,
    expect: Expect,
    /// The line on which the last record starts, or on which reading has failed. From 1.
    pub line: u64,
    /// The line breaks inside the last record.
    inner_breaks: u64,
    /// How many bytes have been read.
    pub end: u64,
}

impl<R: Read> Records<R> {
    pub fn new(input: BufReader<R>) -> Self {
        Self { input, expect: Expect::Anything, line: 1, inner_breaks: 0, end: 0 }
    }

    /// Whether the next record is whole in the buffer, so that reading it cannot block.
    pub fn has_buffered_record(&self) -> bool {
        let buffer = self.input.buffer();
        let Some(start) = buffer.iter().position(|&byte| byte == b'{') else { return false };
        IgnoredAny::deserialize(&mut serde_json::Deserializer::from_slice(&buffer[start..])).is_ok()
    }

    /// The text of the next object, or `None` at the end.
    pub fn next(&mut self) -> Result<Option<Box<RawValue>>> {
        self.line += std::mem::take(&mut self.inner_breaks);
        loop {
            let byte = self.input.fill_buf()?.first().copied();
            self.expect = match (self.expect, byte) {
                (Expect::Anything, None) => return Ok(None),
                (_, None) => bail!("the input ends inside an array: is the file whole?"),
                (Expect::Anything | Expect::FirstItem | Expect::Item, Some(b'{')) => {
                    return self.object().map(Some);
                }
                (Expect::Anything, Some(b'[')) => Expect::FirstItem,
                (Expect::FirstItem | Expect::CommaOrBracket, Some(b']')) => Expect::Anything,
                (Expect::CommaOrBracket, Some(b',')) => Expect::Item,
                // A byte-order mark can be anywhere between records, as where files were joined.
                (expect, Some(byte))
                    if byte.is_ascii_whitespace() || BYTE_ORDER_MARK.as_bytes().contains(&byte) =>
                {
                    expect
                }
                (_, Some(0 | 0xfe | 0xff)) => bail!(NOT_UTF8),
                (Expect::CommaOrBracket, Some(_)) => {
                    bail!("a comma or ] is missing after an event of the array")
                }
                (Expect::Anything, Some(b',')) => {
                    bail!("a comma is outside an array: remove it, or put [ ] around all events")
                }
                (Expect::Item, Some(b']')) => bail!("the array ends in a comma: remove it"),
                (_, Some(_)) => bail!("it is not a JSON object: give one object for each event"),
            };
            self.input.consume(1);
            self.end += 1;
            self.line += u64::from(byte == Some(b'\n'));
        }
    }

    fn object(&mut self) -> Result<Box<RawValue>> {
        // The parser stops at the closing brace, and reads nothing beyond it.
        let mut limited = self.input.by_ref().take(RECORD_BYTES_MAX);
        let parsed = Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited));
        let limit_mib = RECORD_BYTES_MAX >> 20;
        ensure!(
            parsed.is_ok() || limited.limit() > 0,
            "it is over {limit_mib} MiB, and an event can be 16 MiB"
        );
        let record = parsed.map_err(|error| self.explain(error))?;
        self.end += record.get().len() as u64;
        self.inner_breaks = record.get().bytes().filter(|&byte| byte == b'\n').count() as u64;
        if self.expect != Expect::Anything {
            self.expect = Expect::CommaOrBracket;
        }
        Ok(record)
    }

    fn explain(&self, error: serde_json::Error) -> anyhow::Error {
        if error.is_io() {
            return io::Error::from(error).into();
        }
        let cause = crate::line::cause(&error);
        match error.line() {
            _ if cause == "invalid unicode code point" => anyhow!(NOT_UTF8),
            _ if error.is_eof() => {
                anyhow!("the input ends inside the event that starts here: is the file whole?")
            }
            0 | 1 => anyhow!("it is not valid JSON: {cause}, {} bytes into the event", error.column()),
            line => anyhow!(
                "the event that starts here is not valid JSON: {cause} at line {}, column {}",
                self.line + line as u64 - 1,
                error.column()
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record with its line, and then the failure, if any.
    fn split(input: &[u8]) -> (Vec<(u64, String)>, Option<String>) {
        let mut records = Records::new(BufReader::with_capacity(4, input));
        let mut found = Vec::new();
        loop {
            match records.next() {
                Ok(Some(record)) => found.push((records.line, record.get().to_owned())),
                Ok(None) => return (found, None),
                Err(error) => return (found, Some(format!("line {}: {error}", records.line))),
            }
        }
    }

    #[test]
    fn objects_are_found_in_every_layout_with_their_lines() {
        for (input, lines) in [
            ("{\"a\":1}\n\n{\"a\":\"]\"}", [1, 3]),
            ("\u{feff}[{\"a\":1},{\"a\":\"]\"}]", [1, 1]),
            ("[\r\n  {\"a\":1},\r\n  {\"a\":\"]\"}\r\n]\r\n[]", [2, 3]),
            ("[{\"a\":1}]\n\u{feff}{\"a\":\"]\"}\n", [1, 2]),
        ] {
            let expected = vec![(lines[0], r#"{"a":1}"#.into()), (lines[1], r#"{"a":"]"}"#.into())];
            assert_eq!(split(input.as_bytes()), (expected, None), "{input}");
        }
        assert_eq!(split(b"{\n\n}\n{}").0, [(1, "{\n\n}".into()), (4, "{}".into())]);
    }

    #[test]
    fn bad_input_is_refused_with_its_line_and_cause() {
        for (input, cause) in [
            (
                &b"{}\n{\"a\":1\n{}\n"[..],
                "line 2: the event that starts here is not valid JSON: expected `,` or `}` at line 3",
            ),
            (b"{\"a\":x}", "line 1: it is not valid JSON: expected value, 6 bytes into"),
            (b"{\r\n", "line 1: the input ends inside the event"),
            (b"[{},\n{}", "line 2: the input ends inside an array"),
            (b"[{}\n{}]", "line 2: a comma or ] is missing"),
            (b"[{},]", "ends in a comma"),
            (b"{},\n{}", "line 1: a comma is outside an array"),
            (br#"["s","T"]"#, "not a JSON object"),
            (b"{\"type\":\"\xe9\"}", "not UTF-8"),
            (b"\xff\xfe{\0}\0", "not UTF-8"),
        ] {
            let failure = split(input).1.unwrap_or_default();
            assert!(failure.contains(cause), "{}: {failure}", input.escape_ascii());
        }
    }
}
