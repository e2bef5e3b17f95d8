use futures_util::FutureExt;
use tokio::io::{AsyncWriteExt, duplex};

use super::*;

const LIMIT: usize = 2_000;

fn random_frames(rng: &mut fastrand::Rng) -> Vec<Frame> {
    let count = rng.usize(..8);
    let mut payload = || {
        let length = if rng.bool() { rng.usize(..3) } else { rng.usize(..=LIMIT) };
        Bytes::from_iter((0..length).map(|_| rng.u8(..)))
    };
    let mut frames = Vec::from_iter((0..count).map(|_| Frame::Data(payload())));
    frames.push(Frame::End(payload()));
    frames
}

fn encode(frames: &[Frame]) -> Vec<u8> {
    frames.iter().cloned().flat_map(Frame::into_chunks).flatten().collect()
}

/// The frames up to the end or the first error.
fn decode(bytes: &[u8]) -> (Vec<Frame>, Option<FrameError>) {
    let (mut reader, mut frames) = (FrameReader::new(bytes), Vec::new());
    while !matches!(frames.last(), Some(Frame::End(_))) {
        match reader.next(LIMIT).now_or_never().unwrap() {
            Ok(frame) => frames.push(frame),
            Err(error) => return (frames, Some(error)),
        }
    }
    (frames, None)
}

#[test]
fn frames_survive_any_fragmentation_with_every_wait_cancelled() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sent = random_frames(&mut rng);
        let (near, mut far) = duplex(1 << 20);
        let (mut reader, mut received) = (FrameReader::new(near), Vec::new());
        for fragment in encode(&sent).chunks(rng.usize(1..700)) {
            far.write_all(fragment).now_or_never().unwrap().unwrap();
            while let Some(frame) = reader.next(LIMIT).now_or_never() {
                received.push(frame.unwrap());
            }
        }
        far.shutdown().now_or_never().unwrap().unwrap();
        received.push(reader.next(LIMIT).now_or_never().unwrap().unwrap());
        assert_eq!(received, sent, "seed {seed}");
    }
}

#[test]
fn a_stream_cut_anywhere_never_looks_complete() {
    for seed in 0..10 {
        let sent = random_frames(&mut fastrand::Rng::with_seed(seed));
        let bytes = encode(&sent);
        for cut in 0..bytes.len() {
            let (received, error) = decode(&bytes[..cut]);
            assert!(matches!(error, Some(FrameError::Truncated)), "seed {seed}, cut {cut}: {error:?}");
            assert!(sent.starts_with(&received), "seed {seed}, cut {cut}");
        }
    }
}

#[test]
fn garbled_bytes_are_refused_or_read_as_exactly_what_they_spell() {
    let mut refusals = 0;
    for seed in 0..2_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = encode(&random_frames(&mut rng));
        let place = rng.usize(..bytes.len().min(30));
        bytes[place] = rng.u8(..);
        bytes.extend((rng.u8(..10) == 0).then_some(0));
        let (received, error) = decode(&bytes);
        assert!(bytes.starts_with(&encode(&received)), "seed {seed}");
        assert_eq!(error.is_none(), encode(&received) == bytes, "seed {seed}: {error:?}");
        refusals += usize::from(error.is_some());
    }
    assert!(refusals > 500, "only {refusals} were refused");
}

#[test]
fn a_header_alone_reserves_little() {
    let header = [DATA, 0x40, 0, 0, 0];
    let mut reader = FrameReader::new(&header[..]);
    let refusal = reader.next(LIMIT).now_or_never().unwrap().unwrap_err();
    assert_eq!(refusal.to_string(), "a frame is 1073741824 bytes long, and the limit is 2000");
    assert_eq!(reader.payload.capacity(), 0);

    assert!(matches!(reader.next(usize::MAX).now_or_never(), Some(Err(FrameError::Truncated))));
    assert_eq!(reader.payload.capacity(), TRUSTED_BYTES);
}
