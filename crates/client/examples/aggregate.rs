//! An aggregate with optimistic concurrency: five withdrawals race for an account that covers three.

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use leat_client::{Batch, Client, ErrorKind, Expected, NewEvent, Uuid};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(&std::env::var("LEAT_URL").unwrap_or("quic://127.0.0.1".into())).await?;
    let account = format!("account-{}", Uuid::new_v4());
    client
        .append(Batch::from(change(&account, "Deposited", 100)).expect(&account, Expected::NoStream))
        .await?;

    let outcomes = try_join_all((0..5).map(|_| withdraw(&client, &account, 30))).await?;
    let granted = outcomes.iter().filter(|&&is_granted| is_granted).count();
    println!("{granted} withdrawals granted, {} left", load(&client, &account).await?.0);
    Ok(())
}

fn change(account: &str, event_type: &str, amount: i64) -> NewEvent {
    NewEvent::json(account, event_type, json!({ "amount": amount }).to_string())
}

/// The balance, and the revision of the last event that it includes.
async fn load(client: &Client, account: &str) -> Result<(i64, Option<u64>)> {
    let (mut entries, mut balance, mut revision) = (client.read(account), 0, None);
    while let Some(entry) = entries.try_next().await? {
        balance += serde_json::from_slice::<Value>(&entry.event.data)?["amount"].as_i64().unwrap_or(0);
        revision = Some(entry.event.revision);
    }
    Ok((balance, revision))
}

async fn withdraw(client: &Client, account: &str, amount: i64) -> Result<bool> {
    loop {
        let (balance, revision) = load(client, account).await?;
        if balance < amount {
            return Ok(false);
        }
        let batch = Batch::from(change(account, "Withdrawn", -amount)).expect(account, revision.into());
        match client.append(batch).await {
            Ok(_) => return Ok(true),
            // Another withdrawal came first, so decide again on the new balance.
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            Err(error) => return Err(error.into()),
        }
    }
}
