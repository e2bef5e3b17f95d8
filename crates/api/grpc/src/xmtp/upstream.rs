//! Another XMTP node, reached through its `ReplicationApi`.

use std::error::Error;

use bytes::Bytes;
use futures_util::StreamExt;
use leat_app::ports::{Upstream, UpstreamError, UpstreamFeed};
use leat_domain::envelope::{MESSAGE_BYTES_MAX, VectorCursor};
use leat_wire::xmtp::xmtpv4::envelopes::{Cursor, OriginatorEnvelope};
use leat_wire::xmtp::xmtpv4::message_api::replication_api_client::ReplicationApiClient;
use leat_wire::xmtp::xmtpv4::message_api::subscribe_originators_request::OriginatorFilter;
use leat_wire::xmtp::xmtpv4::message_api::{
    EnvelopesQuery, SubscribeEnvelopesRequest, SubscribeOriginatorsRequest,
};
use prost::Message;
use tonic::transport::Endpoint;
use tonic::{Code, Status};

#[derive(Clone, Debug)]
pub struct GrpcUpstream(Endpoint);

impl GrpcUpstream {
    /// An `https` node is checked against the system's certificate authorities.
    pub fn new(url: &str) -> Result<Self, UpstreamError> {
        if !url.starts_with("http://") && !url.starts_with("https://") {
            return Err(UpstreamError("the URL must begin with http:// or https://".into()));
        }
        Endpoint::new(url.to_owned()).map(Self).map_err(|error| explain(&error))
    }
}

impl Upstream for GrpcUpstream {
    /// Each subscription has a new connection, since the last one may have broken without an error.
    fn subscribe(&self, last_seen: VectorCursor) -> UpstreamFeed {
        let mut client =
            ReplicationApiClient::new(self.0.connect_lazy()).max_decoding_message_size(MESSAGE_BYTES_MAX);
        let originator_node_ids = Vec::from_iter(last_seen.iter().map(|(originator, _)| originator));
        let last_seen = Some(Cursor { node_id_to_sequence_id: last_seen.iter().collect() });
        let filter = OriginatorFilter {
            originator_node_ids: originator_node_ids.clone(),
            last_seen: last_seen.clone(),
        };
        let query = EnvelopesQuery { topics: Vec::new(), originator_node_ids, last_seen };
        let batches = async_stream::try_stream! {
            let opened = async {
                let request = SubscribeOriginatorsRequest { filter: Some(filter) };
                let mut responses = client.subscribe_originators(request).await?.into_inner();
                Ok::<_, Status>((responses.message().await?, responses))
            };
            match opened.await {
                // Older nodes have only `SubscribeEnvelopes`.
                Err(status) if status.code() == Code::Unimplemented => {
                    let request = SubscribeEnvelopesRequest { query: Some(query) };
                    for await response in client.subscribe_envelopes(request).await?.into_inner() {
                        yield encode(&response?.envelopes);
                    }
                }
                opened => {
                    let (first, rest) = opened?;
                    for await response in futures_util::stream::iter(first.map(Ok)).chain(rest) {
                        yield encode(&response?.envelopes.unwrap_or_default().envelopes);
                    }
                }
            }
        };
        batches.map(|batch: Result<Vec<Bytes>, Status>| batch.map_err(|status| explain(&status))).boxed()
    }
}

fn encode(envelopes: &[OriginatorEnvelope]) -> Vec<Bytes> {
    envelopes.iter().map(|envelope| envelope.encode_to_vec().into()).collect()
}

/// Joins the whole chain of sources, since tonic's own text, such as "transport error", omits the cause.
fn explain(error: &dyn Error) -> UpstreamError {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    UpstreamError(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
}
