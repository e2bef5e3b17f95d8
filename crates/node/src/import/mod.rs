//! `leat import`: wires a source and a store to the importer.

mod hashes;
mod progress;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use leat_app::ports::{Clock, ImportError, ImportSource, ImportStore, Store};
use leat_app::{Hashes, Importer};
use leat_domain::import::Choices;
use leat_kurrent::KurrentSource;
use leat_postgres::{PostgresStore, SourceSchema};
use leat_sqlite::{SqliteHashSorter, SqliteStore};

use self::hashes::HashFile;
use self::progress::Progress;
use self::report::{Outcome, Printer};
use crate::settings::Database;

#[derive(Args)]
pub struct Import {
    /// What to copy: kurrentdb://USER:PASSWORD@HOST:PORT, postgres://… (Message DB or Leat) or sqlite://FILE
    #[arg(env = "LEAT_IMPORT_SOURCE", value_name = "SOURCE", hide_env_values = true)]
    from: String,
    /// The target, which is empty or holds an unfinished import of that source: sqlite://FILE or postgres://…
    #[arg(
        long,
        env = "LEAT_DB",
        value_name = "URL",
        hide_env_values = true,
        required_unless_present = "dry_run"
    )]
    db: Option<String>,
    /// Keep copying new events; the target takes no writes until a run without this has finished
    #[arg(long, conflicts_with_all = ["dry_run", "snapshot"])]
    follow: bool,
    /// Read the whole source and report what an import would leave behind or change; the target is not opened
    #[arg(long)]
    dry_run: bool,
    /// Print the report as JSON, and with --follow the progress as JSON Lines
    #[arg(long)]
    json: bool,
    /// Write a count and a hash for each stream to this file, as JSON Lines
    #[arg(long, value_name = "FILE", conflicts_with = "follow")]
    hashes: Option<PathBuf>,
    /// Finish although the source is still being written, as for a backup; its later events are not copied
    #[arg(long)]
    snapshot: bool,
    /// Leave behind the streams whose names start with this; repeat the flag for more
    #[arg(long, value_name = "PREFIX", value_parser = NonEmptyStringValueParser::new())]
    skip: Vec<String>,
    /// Count the revisions of KurrentDB's $ce- and $et- streams anew, which makes checkpoints on them void
    #[arg(long)]
    renumber_links: bool,
    /// Accept a KurrentDB older than 23.10.2, or 24.2, because no TCP client ever used an explicit transaction
    #[arg(long)]
    no_transactions: bool,
    /// Which to copy, if the source's database holds both Leat and Message DB
    #[arg(long)]
    schema: Option<Schema>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Schema {
    Leat,
    MessageStore,
}

impl Import {
    pub async fn run(self) -> ExitCode {
        let progress = Progress::new(self.follow, self.json);
        let outcome = self.import(progress.clone()).await;
        progress.clear();
        Printer { json: self.json, renumbers_links: self.renumber_links }.conclude(outcome)
    }

    async fn import(&self, progress: Progress) -> Result<Outcome> {
        // Checked first, so that a mistake in it costs no wait for the source.
        let target = self.db.as_deref().filter(|_| !self.dry_run).map(Database::parse).transpose()?;
        let mut importer = Importer::new(self.source().await?, move |report| progress.show(&report));
        let Some(path) = &self.hashes else {
            return self.run_on(target, &mut importer, &mut Hashes::default()).await;
        };
        let (file, mut hashes) = (HashFile::create(path)?, Hashes::sorted_by(SqliteHashSorter::new().await?));
        let outcome = self.run_on(target, &mut importer, &mut hashes).await?;
        let advice = "for the hashes, name the target as SOURCE with --dry-run";
        match &outcome {
            Outcome::DryRun(_) => file.write(&mut hashes).await?,
            Outcome::Finished(_) => (file.write(&mut hashes).await)
                .map_err(|error| anyhow!("the import has finished, but {error}; {advice}"))?,
            Outcome::FinishedEarlier => bail!("an earlier run has finished this import; {advice}"),
        }
        Ok(outcome)
    }

    async fn run_on(
        &self,
        target: Option<Database<'_>>,
        importer: &mut Importer,
        hashes: &mut Hashes,
    ) -> Result<Outcome> {
        match target {
            None => Ok(Outcome::DryRun(importer.dry_run(self.snapshot, hashes).await?)),
            Some(Database::Postgres(url)) => {
                self.fill(importer, &PostgresStore::open(url).await?, hashes).await
            }
            Some(Database::Sqlite(path)) => {
                let store = SqliteStore::open(&path).await?;
                let outcome = self.fill(importer, &store, hashes).await;
                store.close().await;
                outcome
            }
        }
    }

    async fn fill(
        &self,
        importer: &mut Importer,
        store: &(impl Store + ImportStore + Clock),
        hashes: &mut Hashes,
    ) -> Result<Outcome> {
        if self.follow {
            return Err(importer.follow(store).await.into());
        }
        let report = importer.finish(store, self.snapshot, hashes).await?;
        Ok(report.map_or(Outcome::FinishedEarlier, Outcome::Finished))
    }

    async fn source(&self) -> Result<Box<dyn ImportSource>> {
        let choices = Choices {
            skipped_prefixes: self.skip.clone(),
            renumbers_links: self.renumber_links,
            has_no_transactions: self.no_transactions,
        };
        let schema = self.schema.map(|schema| match schema {
            Schema::Leat => SourceSchema::Leat,
            Schema::MessageStore => SourceSchema::MessageDb,
        });
        if schema.is_some() && !matches!(Database::parse(&self.from), Ok(Database::Postgres(_))) {
            bail!("--schema is only for a source in PostgreSQL; remove it");
        }
        if KurrentSource::has_scheme(&self.from) {
            return Ok(Box::new(KurrentSource::new(
                &self.from,
                choices,
                leat_crypto::matches_imported_hash,
            )?));
        }
        if self.renumber_links || self.no_transactions {
            bail!("--renumber-links and --no-transactions are only for KurrentDB; remove them");
        }
        let source: Result<_, ImportError> = match Database::parse(&self.from) {
            Ok(Database::Postgres(url)) => leat_postgres::open_source(url, schema, choices).await,
            Ok(Database::Sqlite(path)) => leat_sqlite::open_source(&path, choices).await,
            Err(_) => bail!("SOURCE must start with kurrentdb://, esdb://, postgres:// or sqlite://"),
        };
        Ok(source?)
    }
}
