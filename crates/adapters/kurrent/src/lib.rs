//! A KurrentDB server as the source of an import. Internal: nothing here is a stable interface.
//!
//! It only reads, over gRPC, and translates what KurrentDB keeps in its system streams. It knows nothing of the target.

mod address;
mod connection;
mod groups;
mod links;
mod log;
mod open_read;
mod projections;
mod reads;
mod server;
mod streams;
mod users;

use async_trait::async_trait;
use leat_app::ports::{Definitions, ImportError, ImportSource, SourceEnd};
use leat_domain::Position;
use leat_domain::import::{Choices, Mark, Notes, Page};

use self::address::Address;
use self::connection::Connection;
use self::log::LogReader;
pub use self::users::PasswordCheck;

type Result<T> = std::result::Result<T, ImportError>;

pub struct KurrentSource {
    address: Address,
    /// Dropped after a failure, so that the next call finds the leader again.
    connection: Option<Connection>,
    log: LogReader,
}

impl KurrentSource {
    pub fn has_scheme(url: &str) -> bool {
        Address::has_scheme(url)
    }

    /// It connects at its first use.
    pub fn new(url: &str, choices: Choices, matches: PasswordCheck) -> Result<Self> {
        let address = Address::parse(url).map_err(|cause| {
            ImportError::Refused(format!("SOURCE is no valid connection string: {cause}"))
        })?;
        Ok(Self { address, connection: None, log: LogReader::new(choices, matches) })
    }

    async fn take_connection(&mut self) -> Result<Connection> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => Connection::open(&self.address).await,
        }
    }
}

#[async_trait]
impl ImportSource for KurrentSource {
    fn location(&self) -> String {
        format!("KurrentDB at {}", self.address.hosts.join(","))
    }

    async fn refresh(&mut self) -> Result<SourceEnd> {
        self.log.close();
        self.log.projections.refresh();
        let (connection, mut notes) = (self.take_connection().await?, Notes::default());
        let position = connection.last_position().await?;
        if !self.log.choices.has_no_transactions {
            server::check_version(&connection, &mut notes).await?;
        }
        server::check_policies(&connection, &mut notes).await?;
        if !self.log.choices.renumbers_links {
            self.log.links.refresh(&connection, &mut notes).await?;
        }
        self.connection = Some(connection);
        Ok(SourceEnd { position, waits_for: None, notes })
    }

    async fn read(&mut self, after: Position, through: Position) -> Result<Page> {
        let connection = self.take_connection().await?;
        let page = self.log.page(&connection, after, through).await?;
        self.connection = Some(connection);
        Ok(page)
    }

    async fn marks(&mut self) -> Result<Vec<Mark>> {
        let connection = self.take_connection().await?;
        let marks = self.log.projections.marks(&connection).await?;
        self.connection = Some(connection);
        Ok(marks)
    }

    async fn definitions(&mut self) -> Result<Definitions> {
        let (connection, mut definitions) = (self.take_connection().await?, Definitions::default());
        self.log.report(&mut definitions.notes);
        self.log.projections.report(&connection, &mut definitions.notes).await?;
        server::check_product(&connection, &mut definitions.notes).await?;
        groups::load(&connection, &self.log.choices, &mut definitions).await?;
        server::load_indexes(&connection, &mut definitions).await?;
        self.connection = Some(connection);
        Ok(definitions)
    }
}
