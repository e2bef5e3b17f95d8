//! `leat serve`: wires a store to the services and the services to the transport, until a signal.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use leat_app::ports::{Clock, Store};
use leat_app::{Services, SessionSettings};
use leat_domain::Timestamp;
use leat_postgres::PostgresStore;
use leat_script::QuickJs;
use leat_sqlite::SqliteStore;
use leat_telemetry::Telemetry;
use tokio::net::{TcpSocket, lookup_host};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::settings::{Database, Serve};

/// Stopping waits this long for calls and saves. An unresponsive client would otherwise hold it for ever.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
const PENDING_CONNECTIONS_MAX: u32 = 4_096;

pub async fn run(settings: &Serve) -> Result<()> {
    let telemetry = Telemetry::start(settings.log_format)?;
    let outcome = open_and_serve(settings, &telemetry).await;
    telemetry.close().await;
    outcome
}

async fn open_and_serve(settings: &Serve, telemetry: &Telemetry) -> Result<()> {
    let database = settings.database()?;
    let socket = bind(settings).await?;
    match database {
        Database::Postgres(url) => {
            let store = Arc::new(PostgresStore::open(url).await?);
            let observed = store.clone();
            telemetry.observe_pools(move || observed.pool_use());
            serve(store, socket, settings, telemetry).await
        }
        Database::Sqlite(path) => {
            let store = Arc::new(SqliteStore::open(&path).await?);
            serve(store.clone(), socket, settings, telemetry).await?;
            _ = timeout(SHUTDOWN_GRACE / 2, store.close()).await;
            Ok(())
        }
    }
}

/// Claims the port before the database is touched, but does not listen: until the server is ready,
/// clients are refused and not kept waiting.
async fn bind(settings: &Serve) -> Result<TcpSocket> {
    let listen = &settings.listen;
    let addresses = lookup_host(listen)
        .await
        .with_context(|| format!("--listen (LEAT_LISTEN) {listen} is no HOST:PORT"))?;
    let address =
        addresses.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{listen} has no address"))?;
    ensure!(
        address.ip().is_loopback() || settings.security.has_tls() || settings.insecure,
        "anyone who can reach {address} could read and change everything: listen on 127.0.0.1, give --tls-cert and --tls-key, or pass --insecure"
    );
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).map_err(|error| cannot_listen(address, &error))?;
    Ok(socket)
}

fn cannot_listen(address: SocketAddr, error: &std::io::Error) -> anyhow::Error {
    anyhow!(
        "cannot listen on {address} ({error}): stop what is using it, or choose another address with --listen"
    )
}

async fn serve(
    store: Arc<impl Store>,
    socket: TcpSocket,
    settings: &Serve,
    telemetry: &Telemetry,
) -> Result<()> {
    let sessions = SessionSettings { keepalive: settings.keepalive, ..SessionSettings::default() };
    let certificate = settings.security.certificate()?;
    let (clients, logins) = (settings.security.client_limits(), settings.security.hasher());
    let service_settings =
        leat_app::Settings { scavenge_every: settings.scavenge_every, sessions, clients, logins };
    let (clock, scripts) = (Arc::new(SystemClock), Arc::new(QuickJs::default()));
    let mut services = Services::start(store.clone(), clock, scripts, service_settings).await?;
    settings.security.set_up_admin(&services.access).await?;
    services.envelopes = settings.xmtp.start(&services, store).await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let address = socket.local_addr()?;
    let listener = socket.listen(PENDING_CONNECTIONS_MAX).map_err(|error| cannot_listen(address, &error))?;
    let transport = leat_grpc::Settings {
        advertise: settings.advertise.clone(),
        certificate,
        hosts: settings.own_hosts(),
        metrics: telemetry.observe(services.clone()),
    };
    let mut server = tokio::spawn(leat_grpc::serve(listener, services.clone(), transport));
    announce(address, settings);

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        ended = &mut server => {
            ended??;
            bail!("the server stopped on an internal error, shown above");
        }
    }
    tracing::info!("shutting down");
    if timeout(SHUTDOWN_GRACE, async { tokio::join!(services.close(), server) }).await.is_err() {
        tracing::warn!("some calls had not ended after {SHUTDOWN_GRACE:?}");
    }
    Ok(())
}

fn announce(address: SocketAddr, settings: &Serve) {
    let reachable = match &settings.advertise {
        Some(advertised) => advertised.to_string(),
        None if address.ip().is_unspecified() => format!("localhost:{}", address.port()),
        None => address.to_string(),
    };
    let (login, options) =
        if settings.security.has_tls() { ("USER:PASSWORD@", "") } else { ("", "?tls=false") };
    // A closed stdout is no reason to stop serving.
    _ = writeln!(
        std::io::stdout(),
        "Leat is listening on {address}\nConnect with kurrentdb://{login}{reachable}{options}"
    );
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(0).plus(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }
}
