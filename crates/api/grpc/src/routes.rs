//! Collects what is served, so that reflection lists that and nothing else.

use std::convert::Infallible;

use axum::middleware::from_fn;
use axum::response::IntoResponse;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::RoutesBuilder;
use tonic_reflection::server::Builder as Reflection;
use tower::Service;

use crate::intake::{Checked, count_body};
use crate::{kurrent, telemetry};

#[derive(Default)]
pub struct Routes {
    grpc: RoutesBuilder,
    names: Vec<&'static str>,
    http: axum::Router,
}

impl Routes {
    pub fn grpc<S>(&mut self, service: S)
    where
        S: Service<http::Request<Body>, Error = Infallible> + NamedService + Clone + Send + Sync + 'static,
        S::Response: IntoResponse,
        S::Future: Send + 'static,
    {
        self.names.push(S::NAME);
        self.grpc.add_service(Checked(service));
    }

    /// Adds the gRPC services of `others`, wrapped in layers that apply to no other route.
    pub fn layered(&mut self, others: Self, layers: impl FnOnce(axum::Router) -> axum::Router) {
        self.names.extend(others.names);
        self.merge(layers(others.grpc.routes().into_axum_router().reset_fallback()));
    }

    pub fn http(&mut self, router: axum::Router) {
        self.merge(router.layer(from_fn(count_body)));
    }

    fn merge(&mut self, router: axum::Router) {
        self.http = std::mem::take(&mut self.http).merge(router);
    }

    /// The gRPC services added so far.
    pub fn names(&self) -> &[&'static str] {
        &self.names
    }

    pub fn finish(mut self) -> tonic::service::Routes {
        let reflection = || {
            let described = Reflection::configure()
                .register_encoded_file_descriptor_set(leat_wire::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
            self.names.iter().fold(described, |reflection, name| reflection.with_service_name(*name))
        };
        const VALID: &str = "the generated descriptors are valid";
        self.grpc.add_service(Checked(reflection().build_v1().expect(VALID)));
        self.grpc.add_service(Checked(reflection().build_v1alpha().expect(VALID)));
        let routes = self.grpc.routes().into_axum_router().merge(self.http).fallback(kurrent::unsupported);
        telemetry::traced(routes).into()
    }
}
