use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

/// Below those that the system picks from. It would give one of those to some connection while the server
/// that is to have it is starting, or down.
const PORTS: Range<u16> = 10_000..32_000;

/// A loopback port that is free on TCP and UDP, and that this process has not been given before.
pub fn free_port() -> Result<u16> {
    static NEXT: LazyLock<AtomicUsize> =
        LazyLock::new(|| (RandomState::new().hash_one(()) as u16 as usize).into());
    let next = |_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16;
    let is_free = |&port: &u16| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
            && UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
    };
    PORTS.map(next).find(is_free).context("no port is free")
}
