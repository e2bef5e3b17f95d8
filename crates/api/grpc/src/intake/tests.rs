use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{TryStreamExt, stream};
use leat_app::{ClientLimits, Clients, Memory};
use tonic::Code;

use super::*;

const LIMIT: usize = 1 << 20;

async fn read_frames(frames: Vec<Result<&[u8], Status>>, is_gzip: bool) -> Result<Vec<Bytes>, Code> {
    let client = Clients::new(ClientLimits::default()).at([127, 0, 0, 1].into());
    let intake = ConnectionIntake::new(Memory::default(), client, 1 << 20, 1 << 20).call(None, LIMIT);
    let frames = frames.into_iter().map(|frame| frame.map(Bytes::copy_from_slice).map(Frame::data));
    let body = Body::new(StreamBody::new(stream::iter(Vec::from_iter(frames))));
    read(body, intake, is_gzip).try_collect().await.map_err(|error| status(error).code())
}

fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).unwrap();
    encoder.finish().unwrap()
}

async fn read_compressed(compressed: &[u8]) -> Result<Vec<Bytes>, Code> {
    let length = u32::try_from(compressed.len()).unwrap().to_be_bytes();
    read_frames(vec![Ok(&[1]), Ok(&length), Ok(compressed)], true).await
}

#[tokio::test]
async fn messages_are_the_same_wherever_frames_cut_them() {
    let three = b"\0\0\0\0\x03abc\0\0\0\0\0\0\0\0\0\x04last";
    for size in 1..=three.len() {
        let messages = read_frames(three.chunks(size).map(Ok).collect(), false).await;
        assert_eq!(messages.unwrap(), ["abc", "", "last"], "in frames of {size}");
    }
}

/// A black-box test rarely hits this case, since cancelling a call also takes its write out of the queue.
#[tokio::test]
async fn a_request_that_is_cut_off_does_not_read_as_complete() {
    let whole = &b"\0\0\0\0\x01a"[..];
    assert_eq!(
        read_frames(vec![Ok(whole), Err(Status::cancelled("reset"))], false).await,
        Err(Code::Aborted)
    );
    for cut in 1..whole.len() {
        assert_eq!(read_frames(vec![Ok(&whole[..cut])], false).await, Err(Code::InvalidArgument));
    }
}

#[tokio::test]
async fn a_length_over_the_limit_is_refused_before_its_message() {
    assert_eq!(read_frames(vec![Ok(b"\0\xff\xff\xff\xff")], false).await, Err(Code::OutOfRange));
}

#[tokio::test]
async fn gzip_is_inflated_up_to_the_limit() {
    for bytes in [0, 100, LIMIT] {
        assert_eq!(read_compressed(&gzip(&vec![7; bytes])).await, Ok(vec![vec![7; bytes].into()]));
    }
    assert_eq!(read_compressed(&gzip(&vec![7; LIMIT + 1])).await, Err(Code::OutOfRange));
    assert_eq!(read_frames(vec![Ok(b"\0\0\0\0\x01a")], true).await.unwrap(), ["a"]);
    assert_eq!(read_frames(vec![Ok(b"\x01\0\0\0\x01a")], false).await, Err(Code::InvalidArgument));
}

#[tokio::test]
async fn gzip_that_lies_or_is_damaged_is_refused() {
    let changed = |from_end: usize, byte: u8| {
        let mut compressed = gzip(&[7; 100]);
        let at = compressed.len() - from_end;
        compressed[at] ^= byte;
        compressed
    };
    let (shorter, longer, bad_checksum) = (changed(4, 4), changed(4, 1), changed(8, 1));
    for compressed in [shorter, longer, bad_checksum, gzip(b"twice").repeat(2), b"no".to_vec()] {
        assert_eq!(read_compressed(&compressed).await, Err(Code::InvalidArgument), "{compressed:?}");
    }
}
