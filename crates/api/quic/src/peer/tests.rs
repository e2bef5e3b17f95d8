use std::net::UdpSocket;

use crate::{Endpoint, throwaway_certificate};
use leat_app::ports::{Member, PeerStream, Peers};
use leat_domain::cluster::NodeId;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::*;

const LISTED: NodeId = NodeId(Uuid::max());

/// A node that answers each message with that message.
fn echoing_node() -> Member {
    let (identity, socket) = (Identity::generate().unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = socket.local_addr().unwrap().to_string();
    let protocol = identity.protocol(
        CancellationToken::new(),
        async |id| id == LISTED,
        async |mut stream: PeerStream| {
            while let Some(message) = stream.incoming.recv().await {
                stream.outgoing.send(message).await.unwrap();
            }
        },
    );
    let certificates = identity.certificates(throwaway_certificate().unwrap());
    tokio::spawn(Endpoint::new(socket, certificates, vec![protocol]).unwrap().serve(std::future::pending()));
    Member {
        id: NodeId(Uuid::new_v4()),
        address,
        credentials: identity.credentials(),
        reach: Default::default(),
    }
}

#[tokio::test]
async fn messages_arrive_in_order_also_those_sent_just_before_the_end() {
    let PeerStream { outgoing, mut incoming } = Dialler::new(LISTED).open(&echoing_node()).await.unwrap();
    let sizes = [1, 3 << 20, 0, 7];
    tokio::spawn(async move {
        for size in sizes {
            outgoing.send(vec![1; size].into()).await.unwrap();
        }
    });
    let mut echoed = Vec::new();
    while let Some(message) = incoming.recv().await {
        echoed.push(message.len());
    }
    assert_eq!(echoed, sizes);
}

#[tokio::test]
async fn the_certificate_alone_lets_nobody_in() {
    let node = echoing_node();
    let credentials = [&[0; SECRET_BYTES], &node.credentials[SECRET_BYTES..]].concat().into();
    let refusal = Dialler::new(LISTED).open(&Member { credentials, ..node }).await.unwrap_err();
    assert_eq!(refusal.0, "it did not let this node in");
}

#[tokio::test]
async fn whoever_else_has_the_address_is_not_shown_the_secret() {
    let impostor = Member { address: echoing_node().address, ..echoing_node() };
    let refusal = Dialler::new(LISTED).open(&impostor).await.unwrap_err();
    assert!(refusal.0.contains("--advertise") && refusal.0.contains("certificate"), "{refusal}");
}

#[tokio::test]
async fn a_node_of_a_copy_of_the_database_is_not_let_in() {
    let refusal = Dialler::new(NodeId(Uuid::new_v4())).open(&echoing_node()).await.unwrap_err();
    assert_eq!(refusal.0, "it did not let this node in");
}
