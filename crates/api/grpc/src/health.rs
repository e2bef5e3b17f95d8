//! Health over gRPC and HTTP. Live means that the process answers; ready, that its database does too.

use axum::Router;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use leat_app::{Error, Log, Services};
use serde::Deserialize;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::routes::Routes;

/// Call this after adding the gRPC services whose health is to be reported.
pub fn add_routes(routes: &mut Routes, services: &Services) {
    let (reporter, service) = health_reporter();
    tokio::spawn(report(reporter, routes.names().to_vec(), services.log.clone()));
    routes.grpc(service);
    routes.http(
        Router::new()
            .route("/health/live", get(live))
            .route("/health/ready", get(ready))
            .with_state(services.clone()),
    );
}

async fn report(mut reporter: HealthReporter, mut services: Vec<&'static str>, log: Log) {
    // The empty name stands for the whole server.
    services.push("");
    let mut health = log.health();
    loop {
        let status =
            if log.check_ready().is_ok() { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in &services {
            reporter.set_service_status(service, status).await;
        }
        tokio::select! {
            Ok(()) = health.changed() => {}
            () = log.closing() => break,
        }
    }
    for service in &services {
        reporter.set_service_status(service, ServingStatus::NotServing).await;
        // This ends the service's Watch calls, which would hold up the shutdown.
        reporter.clear_service_status(service).await;
    }
}

#[derive(Deserialize)]
struct Probe {
    /// The status code for success, for load balancers that accept only 200.
    #[serde(rename = "liveCode")]
    success: Option<u16>,
}

async fn live(Query(probe): Query<Probe>) -> Response {
    match StatusCode::from_u16(probe.success.unwrap_or(204)) {
        Ok(code) if code.is_success() => code.into_response(),
        _ => (StatusCode::BAD_REQUEST, "liveCode must be from 200 to 299\n").into_response(),
    }
}

async fn ready(State(services): State<Services>, probe: Query<Probe>) -> Response {
    let cause = match services.log.check_ready() {
        Ok(()) => return live(probe).await,
        // Anyone may ask, and the database's errors can name its host, its user and its files.
        Err(Error::Store(_)) if services.access.needs_logins() => {
            "the database is unavailable; the server's log has the cause".to_owned()
        }
        Err(error) => error.to_string(),
    };
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")).into_response()
}
