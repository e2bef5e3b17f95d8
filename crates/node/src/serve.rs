//! `leat serve`: wires a store to the services and the services to the transport, until a signal.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use leat_app::ports::{Clock, StagingStore, Store};
use leat_app::{Services, SessionSettings, Stage};
use leat_cli::StopSignals;
use leat_postgres::PostgresStore;
use leat_script::QuickJs;
use leat_sql::OpenError;
use leat_sqlite::SqliteStore;
use leat_telemetry::Telemetry;
use rustls::server::ResolvesServerCert;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::membership::Membership;
use crate::port::Port;
use crate::security::USERS_NEED_TLS;
use crate::settings::{Database, Serve};

/// How long a shutdown waits for calls to end. An unresponsive client would otherwise delay it for ever.
const CALLS_GRACE: Duration = Duration::from_secs(5);
/// How long a shutdown waits, at the same time, for the node to save its progress and release its roles.
const HANDOVER_GRACE: Duration = Duration::from_secs(7);
const TASKS_GRACE: Duration = Duration::from_millis(500);
const STORE_GRACE: Duration = Duration::from_secs(1);

pub async fn run(settings: &Serve) -> Result<()> {
    let telemetry = Telemetry::start(settings.log_format)?;
    let outcome = open_and_serve(settings, &telemetry).await;
    telemetry.close().await;
    outcome
}

async fn open_and_serve(settings: &Serve, telemetry: &Telemetry) -> Result<()> {
    let database = settings.database()?;
    // Whatever can refuse the start is checked before the database is migrated, which cannot be undone.
    let users = settings.security.users()?;
    let certificate = settings.security.certificate()?;
    let port = Port::claim(settings).await?;
    match database {
        Database::Postgres(url) => {
            let store = Arc::new(PostgresStore::open_with(url, users).await.map_err(not_opened)?);
            let observed = store.clone();
            telemetry.observe_pools(move || observed.pool_use());
            serve(
                store.clone(),
                Some(store.clone()),
                store.description(),
                port,
                certificate,
                settings,
                telemetry,
            )
            .await
        }
        Database::Sqlite(path) => {
            let store = Arc::new(SqliteStore::open_with(&path, users).await.map_err(not_opened)?);
            let description = format!("the SQLite file {}", std::path::absolute(&path)?.display());
            serve(store.clone(), None, &description, port, certificate, settings, telemetry).await?;
            _ = timeout(STORE_GRACE, store.close()).await;
            Ok(())
        }
    }
}

fn not_opened(error: OpenError) -> anyhow::Error {
    match error {
        OpenError::HasUsers => anyhow!(USERS_NEED_TLS),
        error => error.into(),
    }
}

async fn serve(
    store: Arc<impl Store + Clock>,
    staging: Option<Arc<dyn StagingStore>>,
    database: &str,
    port: Port,
    certificate: Option<Arc<dyn ResolvesServerCert>>,
    settings: &Serve,
    telemetry: &Telemetry,
) -> Result<()> {
    let sessions = SessionSettings { keepalive: settings.keepalive, ..SessionSettings::default() };
    let (clients, logins) = (settings.security.client_limits(), settings.security.hasher());
    let service_settings = leat_app::Settings {
        scavenge_every: settings.scavenge_every,
        memory: Some(settings.memory.unwrap_or_else(crate::memory::default_budget)),
        sessions,
        clients,
        logins,
        ignores_users: settings.security.ignore_users,
    };
    let mut signals = StopSignals::listen()?;

    let address = port.address();
    let membership = Membership::new(address, settings.advertise.as_ref())?;
    let cluster = membership.join(store.clone()).await?;
    let clock = store.clone();
    let scripts = Arc::new(QuickJs::new(crate::SCRIPT_WORKER_ARGUMENTS, cluster.memory().clone()));
    let left = CancellationToken::new();
    let starting = async {
        let mut services =
            Services::start(store.clone(), cluster.clone(), clock, scripts, service_settings).await?;
        settings.security.prepare_users(&services.access).await?;
        if let Some(staging) = staging {
            services.start_staging(staging);
        }
        services.envelopes = settings.xmtp.start(&services, store, settings, address).await?;
        let (listener, udp) = port.listen()?;
        let quic_certificate = certificate.clone().map_or_else(leat_quic::throwaway_certificate, Ok)?;
        let protocols = vec![leat_quic::native(services.clone()), membership.protocol(&services, &left)];
        let quic = leat_quic::Endpoint::new(udp, membership.certificates(quic_certificate), protocols)?
            .limited_by(services.clients.clone());
        anyhow::Ok((services, listener, quic))
    };
    let (services, listener, quic) = match starting.await {
        Ok(started) => started,
        Err(error) => {
            cluster.leave().await;
            return Err(error);
        }
    };

    let log = services.log.clone();
    let quic = tokio::spawn(quic.serve(async move { log.closing().await }));
    let transport = leat_grpc::Settings {
        advertise: settings.advertise.clone(),
        certificate,
        options: crate::options::in_effect(),
        hosts: settings.own_hosts(),
        metrics: telemetry.observe(services.clone()),
        xmtp: settings.xmtp.transport(settings.security.has_tls()),
    };
    let mut server = tokio::spawn(leat_grpc::serve(listener, services.clone(), transport));
    announce(address, database, settings);

    let mut outcome = Ok(());
    // The server ends by itself only if it has failed, or a background task has died.
    let ended = tokio::select! {
        _ = signals.next() => None,
        () = services.access.closed_by_users() => {
            outcome = Err(anyhow!(USERS_NEED_TLS));
            None
        }
        ended = &mut server => Some(ended),
    };
    if let Some(ended) = ended {
        _ = timeout(HANDOVER_GRACE, services.close()).await;
        ended?;
        let task = services.cluster.tasks().dead_task().unwrap_or("listener");
        bail!("the server stopped on an internal error in its {task}, shown above");
    }
    tracing::info!("shutting down");
    let hand_over = async {
        if timeout(HANDOVER_GRACE, services.close()).await.is_err() {
            tracing::warn!("this node could not free its roles in {HANDOVER_GRACE:?}");
        }
        left.cancel();
    };
    if tokio::join!(hand_over, timeout(CALLS_GRACE, async { tokio::join!(server, quic) })).1.is_err() {
        tracing::warn!("some calls had not ended after {CALLS_GRACE:?}");
    }
    // The store closes next, which a task that still ran would log as an outage.
    services.cluster.tasks().stop(Stage::Process, TASKS_GRACE).await;
    outcome
}

fn announce(address: SocketAddr, database: &str, settings: &Serve) {
    let reachable = match &settings.advertise {
        Some(advertised) => {
            format!("{}:{}", advertised.host(), advertised.port_u16().unwrap_or(address.port()))
        }
        None if address.ip().is_unspecified() => format!("localhost:{}", address.port()),
        None => address.to_string(),
    };
    let (login, options, scheme) = if settings.security.has_tls() {
        ("USER:PASSWORD@", "", "https")
    } else {
        ("", "?tls=false", "http")
    };
    // A closed stdout is no reason to stop serving.
    _ = writeln!(
        std::io::stdout(),
        "Leat is listening on {address}\nConnect with kurrentdb://{login}{reachable}{options}\n\
         Events are stored in {database}\nThe console is at {scheme}://{reachable}/"
    );
}
