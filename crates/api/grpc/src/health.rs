//! Health over gRPC and HTTP. Live means that the process answers; ready, that its database does too, and
//! that it has not withdrawn from the other nodes.

use axum::Router;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use leat_app::{Error, Services};
use serde::Deserialize;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::routes::Routes;
use crate::xmtp::{WebOrigin, open_to_pages};

const SEE_LOG: &str = "the server's log has the cause";

/// Call this after adding the gRPC services whose health is to be reported. `xmtp_origins` is set if XMTP is
/// served, whose clients pick a node by its health, also from a web page.
pub fn add_routes(routes: &mut Routes, services: &Services, xmtp_origins: Option<&[WebOrigin]>) {
    let (reporter, service) = health_reporter();
    tokio::spawn(report(reporter, routes.names().to_vec(), services.clone()));
    let mut own = Routes::default();
    own.grpc(service);
    routes.layered(own, |router| match xmtp_origins {
        Some(origins) => open_to_pages(router, origins),
        None => router,
    });
    routes.http(
        Router::new()
            .route("/health/live", get(live))
            .route("/health/ready", get(ready))
            .with_state(services.clone()),
    );
}

async fn report(mut reporter: HealthReporter, mut names: Vec<&'static str>, services: Services) {
    // The empty name stands for the whole server.
    names.push("");
    let (mut health, mut withdrawal) = (services.log.health(), services.cluster.withdrawal());
    loop {
        let status = if services.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in &names {
            reporter.set_service_status(service, status).await;
        }
        tokio::select! {
            Ok(()) = health.changed() => {}
            Ok(()) = withdrawal.changed() => {}
            () = services.log.closing() => break,
        }
    }
    for service in &names {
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
    let withdrawal = services.cluster.withdrawal().borrow().clone();
    // Anyone may ask, and a cause can name the database's host, user and files, or the addresses of other nodes.
    let is_public = !services.access.needs_logins();
    let cause = match (services.log.check_ready(), withdrawal) {
        (Ok(()), None) => return live(probe).await,
        (Err(Error::Store(_)), _) if !is_public => format!("the database is unavailable; {SEE_LOG}"),
        (Err(error), _) => error.to_string(),
        (Ok(()), Some(_)) if !is_public => format!("this node is cut off from other nodes; {SEE_LOG}"),
        (Ok(()), Some(cause)) => cause,
    };
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")).into_response()
}
