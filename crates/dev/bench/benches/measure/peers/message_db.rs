//! Message DB, on the same PostgreSQL as Leat.

use std::env;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use leat_cli::load::{Appender, BATCH, CATEGORIES, EVENT_TYPE, Loader, Tally, Workload, append_singly, rate};
use leat_testkit::Programs;
use sqlx::{Connection, PgConnection, Row};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::run;
use crate::lab::Lab;

pub const NAME: &str = "Message DB";
const PACKAGE: &str = "@eventide/message-db@1.3.1";

pub struct MessageDb {
    pub url: String,
}

impl MessageDb {
    pub fn install(lab: &Lab) -> Result<Self> {
        lab.postgres.psql("DROP DATABASE IF EXISTS message_store WITH (FORCE)")?;
        let folder = tempfile::tempdir()?;
        run(Command::new("npm")
            .args(["install", "--ignore-scripts", "--prefix=.", PACKAGE])
            .current_dir(&folder))?;
        let (programs, path) = (Programs::find()?, env::var_os("PATH").unwrap_or_default());
        let path = env::join_paths([programs.directory().into()].into_iter().chain(env::split_paths(&path)))?;
        let port = lab.postgres.port();
        run(Command::new("bash")
            .arg(folder.path().join("node_modules/@eventide/message-db/database/install.sh"))
            .env_clear()
            .env("PATH", path)
            .envs([("PGHOST", "127.0.0.1"), ("PGPORT", &port.to_string()), ("PGUSER", "postgres")]))?;
        Ok(Self {
            url: format!(
                "postgres://postgres@127.0.0.1:{port}/message_store?options=-csearch_path%3Dmessage_store,public"
            ),
        })
    }

    async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.url).await?)
    }

    pub async fn append(&self, workload: Workload, clients: usize) -> Result<f64> {
        let rate = append_singly(writers(&self.url, clients).await?, workload).await?;
        for category in 0..CATEGORIES {
            self.read(workload, category).await?;
        }
        sqlx::query("TRUNCATE messages").execute(&mut self.connect().await?).await?;
        Ok(rate)
    }

    /// Straight into its table, since this is not timed.
    pub async fn fill(&self, workload: Workload) -> Result<()> {
        let mut connection = self.connect().await?;
        let mut copy =
            connection.copy_in_raw("COPY messages (stream_name, position, type, data) FROM STDIN").await?;
        let row = |event| {
            let (stream, revision) = (workload.stream_of(event), event / workload.streams);
            format!("{stream}\t{revision}\t{EVENT_TYPE}\t{}\n", Workload::data(event))
        };
        for events in workload.batches(BATCH) {
            copy.send(events.map(row).collect::<String>().into_bytes()).await?;
        }
        copy.finish().await?;
        sqlx::query("VACUUM ANALYZE").execute(&mut connection).await?;
        Ok(())
    }

    pub async fn read(&self, workload: Workload, category: u64) -> Result<f64> {
        let (mut connection, mut tally, mut from) = (self.connect().await?, Tally::default(), 0_i64);
        let began = Instant::now();
        loop {
            let page = sqlx::query("SELECT * FROM get_category_messages($1::varchar, $2, 1000)");
            let (mut rows, before) =
                (page.bind(workload.category(category)).bind(from).fetch(&mut connection), from);
            while let Some(row) = rows.try_next().await? {
                tally.add(row.try_get::<&str, _>("data")?);
                from = row.try_get::<i64, _>("global_position")? + 1;
            }
            if from == before {
                let rate = rate(tally.events, began.elapsed());
                return tally.check(workload.tally_of(category)).map(|()| rate);
            }
        }
    }
}

pub async fn writers(url: &str, count: usize) -> Result<Vec<Writer>> {
    let connect = async |_| anyhow::Ok(Writer(Arc::new(Mutex::new(PgConnection::connect(url).await?))));
    try_join_all((0..count).map(connect)).await
}

/// Its clones share the connection, so that one round after another can use it.
#[derive(Clone)]
pub struct Writer(Arc<Mutex<PgConnection>>);

impl Appender for Writer {
    async fn append_one(&mut self, workload: Workload, event: u64) -> Result<()> {
        sqlx::query("SELECT write_message($1::varchar, $2::varchar, $3::varchar, $4::jsonb, NULL, $5)")
            .bind(Uuid::new_v4())
            .bind(workload.stream_of(event))
            .bind(EVENT_TYPE)
            .bind(Workload::data(event))
            .bind(workload.revision_before(event).map_or(-1, |revision| revision as i64))
            .execute(&mut *self.0.lock().await)
            .await?;
        Ok(())
    }
}

impl Loader for Writer {
    async fn load(&mut self, stream: String) -> Result<Tally> {
        let query = sqlx::query("SELECT * FROM get_stream_messages($1::varchar, 0, 1000)").bind(stream);
        let rows = query.fetch_all(&mut *self.0.lock().await).await?;
        Ok(rows.iter().map(|row| row.try_get::<&str, _>("data")).collect::<Result<_, _>>()?)
    }
}
