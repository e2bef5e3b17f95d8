//! A worker pool on an index: three workers share the large orders, and park the one that they cannot ship.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use leat_client::{Batch, Client, Consume, IndexDefinition, NewEvent, NewGroup, Result, Source, Uuid};
use serde_json::json;
use tokio::time::{Duration, sleep};
use tokio_util::sync::CancellationToken;

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::connect(&std::env::var("LEAT_URL").unwrap_or("quic://127.0.0.1".into())).await?;
    let shop = Uuid::new_v4();
    let order = |total| {
        NewEvent::json(
            format!("order-{shop}-{total}"),
            "Placed",
            json!({ "shop": shop.to_string(), "total": total }).to_string(),
        )
    };
    client.append((1..=100).map(order).collect::<Batch>()).await?;

    let name = format!("large-orders-{shop}");
    let (index, source) = (client.index(&name), Source::index(&name).name);
    let filter = format!("rec => rec.value.shop == '{shop}' && rec.value.total > 70");
    index.create(IndexDefinition::new().filter(filter)).await?;
    let group = client.group(&source, "shipping");
    group.create(NewGroup::new()).await?;

    let done = CancellationToken::new();
    let workers = try_join_all((0..3).map(|_| work(&client, &source, &done)));
    let supervisor = async {
        while group.info().await?.lag.is_none_or(|lag| lag.events > 0) {
            sleep(Duration::from_millis(100)).await;
        }
        done.cancel();
        Ok(())
    };
    let (shipped, ()) = tokio::try_join!(workers, supervisor)?;
    println!("{} orders shipped, {} parked", shipped.iter().sum::<usize>(), group.info().await?.parked);
    index.delete().await
}

async fn work(client: &Client, source: &str, done: &CancellationToken) -> Result<usize> {
    let mut consumer = client.consume(Consume::new(source, "shipping").window(5));
    let mut deliveries = std::pin::pin!(consumer.by_ref().take_until(done.cancelled()));
    let mut shipped = 0;
    while let Some(delivery) = deliveries.try_next().await? {
        if delivery.entry.event.stream.ends_with("-100") {
            delivery.park("too heavy for the van");
        } else {
            shipped += 1;
            delivery.ack();
        }
    }
    consumer.close().await.map(|()| shipped)
}
