use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio_util::io::InspectReader;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Cut,
    Silent,
    OneWay,
}

/// A relay on loopback that a test can break.
pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
    target: watch::Sender<SocketAddr>,
    requests: Arc<AtomicUsize>,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (state, changes) = watch::channel(State::Open);
        let (target, targets) = watch::channel(target);
        let requests = Arc::<AtomicUsize>::default();
        let counted = requests.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, *targets.borrow(), changes.clone(), counted.clone()));
            }
        });
        Self { address, state, target, requests }
    }

    /// As `to`, for UDP. It cannot `cut`, only pass nothing.
    pub async fn to_udp(target: SocketAddr) -> Self {
        let front = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
        let address = front.local_addr().unwrap();
        let (state, changes) = watch::channel(State::Open);
        let (target, targets) = watch::channel(target);
        tokio::spawn(relay_datagrams(front, targets, changes));
        Self { address, state, target, requests: Arc::default() }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How often clients have sent something over TCP. For small requests, that is the number of round trips.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
    }

    /// Passes nothing more and closes nothing, as when a machine loses power.
    /// The connections that meet this stay dead after `restore`, until the next `cut`.
    pub fn go_silent(&self) {
        self.state.send_replace(State::Silent);
    }

    /// For the connections that are made from now on.
    pub fn redirect(&self, target: SocketAddr) {
        self.target.send_replace(target);
    }

    /// As `go_silent`, but what clients send still reaches the server.
    pub fn lose_answers(&self) {
        self.state.send_replace(State::OneWay);
    }

    /// Lets new connections through again.
    pub fn restore(&self) {
        self.state.send_replace(State::Open);
    }
}

async fn relay(
    client: TcpStream,
    target: SocketAddr,
    mut state: watch::Receiver<State>,
    requests: Arc<AtomicUsize>,
) {
    let Ok(mut server) = TcpStream::connect(target).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let mut client = InspectReader::new(client, |_| _ = requests.fetch_add(1, Ordering::Relaxed));
    if *state.borrow_and_update() == State::Open {
        tokio::select! {
            biased;
            // Any change breaks the connection, even one undone before this task could see it.
            _ = state.changed() => {}
            _ = copy_bidirectional(&mut client, &mut server) => return,
        }
    }
    if *state.borrow() == State::OneWay {
        let _ = copy(&mut client, &mut server).await;
    } else if *state.borrow() == State::Silent {
        let _ = state.wait_for(|state| *state == State::Cut).await;
    }
}

async fn relay_datagrams(
    front: Arc<UdpSocket>,
    targets: watch::Receiver<SocketAddr>,
    mut state: watch::Receiver<State>,
) {
    // For each client: its socket towards the server, and the last state that broke its path.
    let mut paths: HashMap<SocketAddr, (Arc<UdpSocket>, watch::Sender<State>)> = HashMap::new();
    let mut datagram = vec![0; 1 << 16];
    loop {
        let (bytes, client) = tokio::select! {
            biased;
            Ok(()) = state.changed() => {
                let fault = *state.borrow();
                paths.values().filter(|_| fault != State::Open).for_each(|(_, path)| _ = path.send_replace(fault));
                continue;
            }
            received = front.recv_from(&mut datagram) => received.unwrap(),
        };
        let (back, path) = paths.entry(client).or_insert_with(|| {
            let back = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            back.set_nonblocking(true).unwrap();
            let (back, path) =
                (Arc::new(UdpSocket::from_std(back).unwrap()), watch::Sender::new(*state.borrow()));
            tokio::spawn(relay_answers(back.clone(), front.clone(), client, path.subscribe()));
            (back, path)
        });
        if matches!(*path.borrow(), State::Open | State::OneWay) {
            let target = *targets.borrow();
            let _ = back.send_to(&datagram[..bytes], target).await;
        }
    }
}

async fn relay_answers(
    back: Arc<UdpSocket>,
    front: Arc<UdpSocket>,
    client: SocketAddr,
    path: watch::Receiver<State>,
) {
    let mut datagram = vec![0; 1 << 16];
    while let Ok(bytes) = back.recv(&mut datagram).await {
        if *path.borrow() == State::Open {
            let _ = front.send_to(&datagram[..bytes], client).await;
        }
    }
}
