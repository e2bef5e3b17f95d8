use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Cut,
    Silent,
}

/// A TCP relay on loopback that a test can break.
pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
    target: watch::Sender<SocketAddr>,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (state, changes) = watch::channel(State::Open);
        let (target, targets) = watch::channel(target);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, *targets.borrow(), changes.clone()));
            }
        });
        Self { address, state, target }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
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

    /// Lets new connections through again.
    pub fn restore(&self) {
        self.state.send_replace(State::Open);
    }
}

async fn relay(mut client: TcpStream, target: SocketAddr, mut state: watch::Receiver<State>) {
    let Ok(mut server) = TcpStream::connect(target).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    if *state.borrow_and_update() == State::Open {
        tokio::select! {
            biased;
            // Any change breaks the connection, even one undone before this task could see it.
            _ = state.changed() => {}
            _ = copy_bidirectional(&mut client, &mut server) => return,
        }
    }
    if *state.borrow() == State::Silent {
        let _ = state.wait_for(|state| *state == State::Cut).await;
    }
}
