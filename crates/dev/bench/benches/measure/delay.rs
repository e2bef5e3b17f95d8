//! A TCP proxy on loopback that puts the database 1 ms away, and counts round trips.
//!
//! It uses threads, since Tokio's timers round up to the next millisecond.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(1);

/// Takes no more connections once it is dropped.
pub struct DelayingProxy {
    port: u16,
    target: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    requests: AtomicU64,
    is_closed: AtomicBool,
}

impl DelayingProxy {
    pub fn to(target: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { port: listener.local_addr()?.port(), target, shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(Relaxed)) {
                let shared = shared.clone();
                thread::spawn(move || relay(&client, target, &shared));
            }
        });
        Ok(proxy)
    }

    /// `url`, with the proxy in place of its target.
    pub fn reroute(&self, url: &str) -> String {
        url.replacen(&format!(":{}/", self.target), &format!(":{}/", self.port), 1)
    }

    pub fn round_trips(&self) -> u64 {
        self.shared.requests.load(Relaxed)
    }
}

impl Drop for DelayingProxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Relaxed);
        // Wakes the thread that accepts.
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

/// Requests take the whole delay, and answers none. A request must fit one read, as small ones do.
fn relay(client: &TcpStream, target: u16, shared: &Shared) -> io::Result<()> {
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| pass(server, client, || {}));
        pass(client, server, || {
            shared.requests.fetch_add(1, Relaxed);
            thread::sleep(DELAY);
        });
    });
    Ok(())
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, before_write: impl Fn()) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        before_write();
        if to.write_all(&buffer[..bytes]).is_err() {
            break;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}
