//! A gateway that adds and removes streams: one session carries the inboxes of whoever is online.

use futures_util::TryStreamExt;
use leat_client::{Client, Follow, NewEvent, Result, Session, Start, Update, Uuid};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(&std::env::var("LEAT_URL").unwrap_or("quic://127.0.0.1".into())).await?;
    let [ada, bob] = ["ada", "bob"].map(|user| format!("inbox-{user}-{}", Uuid::new_v4()));
    let send = |inbox: &str, text: &'static str| client.append(NewEvent::binary(inbox, "Message", text));
    let mut session = client.session();

    // Ada comes online, and gets her history.
    send(&ada, "Ada, welcome").await?;
    let ada_online = session.add(Follow::new(&ada));
    let ada_has_seen = push(&mut session).await?;

    // She leaves, and Bob comes.
    session.remove(ada_online);
    session.add(Follow::new(&bob));
    send(&ada, "Ada, you missed this").await?;
    send(&bob, "Bob, welcome").await?;
    push(&mut session).await?;

    // She returns, and goes on where she was.
    session.add(Follow::new(&ada).start(Start::At(ada_has_seen + 1)));
    push(&mut session).await?;
    session.close().await
}

/// Passes the next message on to its user, and returns its offset.
async fn push(session: &mut Session) -> Result<u64> {
    loop {
        match session.try_next().await?.expect("a session ends only after an error") {
            Update::Entry(_, entry) => {
                println!("{}", String::from_utf8_lossy(&entry.event.data));
                return Ok(entry.offset);
            }
            Update::Ended(_, error) => return Err(error),
            _ => {}
        }
    }
}
