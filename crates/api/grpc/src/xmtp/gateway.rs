//! The gateway's calls, under both of their names.

use http::header::AUTHORIZATION;
use leat_app::{Access, Caller, Gateway};
use leat_wire::xmtp::xmtpv4::gateway_api::gateway_api_server::GatewayApi;
use leat_wire::xmtp::xmtpv4::payer_api::payer_api_server::PayerApi;
use leat_wire::xmtp::xmtpv4::payer_api::*;
use tonic::{Request, Response, Status, async_trait};

use super::service::{Answer, status};
use super::wire;
use crate::request::{Dialled, client};
use crate::status::required;

#[derive(Clone)]
pub(super) struct GatewayCalls {
    pub gateway: Option<Gateway>,
    pub access: Access,
    pub url: Option<String>,
    pub has_tls: bool,
}

pub(super) fn no_gateway() -> Status {
    Status::unimplemented("this server is no XMTP gateway: start it with --xmtp-gateway")
}

impl GatewayCalls {
    /// A client keeps to the URL that it is given. The one that it dialled is sure to work from where it is, and behind
    /// a load balancer it outlives this node.
    fn url_for<T>(&self, request: &Request<T>) -> Result<String, Status> {
        if let Some(url) = &self.url {
            return Ok(url.clone());
        }
        let Dialled(address) = required(request.extensions().get::<Dialled>(), "host")?;
        Ok(format!("{}://{address}", if self.has_tls { "https" } else { "http" }))
    }
}

fn bearer_token(authorization: &[u8]) -> Option<&str> {
    let (scheme, token) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[async_trait]
impl PayerApi for GatewayCalls {
    /// The login is checked here and not by the guard, so that a web page can read a refusal.
    async fn publish_client_envelopes(
        &self,
        request: Request<PublishClientEnvelopesRequest>,
    ) -> Answer<PublishClientEnvelopesResponse> {
        let gateway = self.gateway.as_ref().ok_or_else(no_gateway)?;
        let client = client(&request);
        let (metadata, _, PublishClientEnvelopesRequest { envelopes }) = request.into_parts();
        let authorization = metadata.get(AUTHORIZATION.as_str()).map(|value| value.as_bytes());
        let token = authorization.and_then(bearer_token);
        let caller = if authorization.is_some() && token.is_none() {
            leat_native::log_in(&self.access, &client, authorization).await.map_err(status)?
        } else {
            Caller::Anonymous
        };
        let sealed = gateway.publish(&caller, token, envelopes).await.map_err(status)?;
        Ok(Response::new(PublishClientEnvelopesResponse { originator_envelopes: wire::envelopes(sealed) }))
    }

    async fn get_nodes(&self, request: Request<GetNodesRequest>) -> Answer<GetNodesResponse> {
        let originator = self.gateway.as_ref().ok_or_else(no_gateway)?.originator();
        Ok(Response::new(GetNodesResponse { nodes: [(originator, self.url_for(&request)?)].into() }))
    }
}

#[async_trait]
impl GatewayApi for GatewayCalls {
    async fn publish_client_envelopes(
        &self,
        request: Request<PublishClientEnvelopesRequest>,
    ) -> Answer<PublishClientEnvelopesResponse> {
        PayerApi::publish_client_envelopes(self, request).await
    }

    async fn get_nodes(&self, request: Request<GetNodesRequest>) -> Answer<GetNodesResponse> {
        PayerApi::get_nodes(self, request).await
    }
}
