//! The calls. `ReplicationApi` repeats most of them under their older names.

use std::future::ready;

use futures_util::{Stream, StreamExt, TryStreamExt};
use leat_app::{EnvelopeQuery, Envelopes, Error, Memory};
use leat_domain::envelope::VectorCursor;
use leat_domain::session::Ending;
use leat_native::{Layout, Outgoing};
use leat_wire::xmtp::xmtpv4::envelopes::Cursor;
use leat_wire::xmtp::xmtpv4::message_api::notification_api_server::NotificationApi;
use leat_wire::xmtp::xmtpv4::message_api::publish_api_server::PublishApi;
use leat_wire::xmtp::xmtpv4::message_api::query_api_server::QueryApi;
use leat_wire::xmtp::xmtpv4::message_api::replication_api_server::ReplicationApi;
use leat_wire::xmtp::xmtpv4::message_api::*;
use leat_wire::xmtp::xmtpv4::metadata_api::metadata_api_server::MetadataApi;
use leat_wire::xmtp::xmtpv4::metadata_api::{GetSyncCursorRequest, GetSyncCursorResponse};
use prost::Message;
use tonic::{Request, Response, Status, Streaming, async_trait};

use super::gateway::no_gateway;
use super::{subscribe, subscribe_request, wire};
use crate::Responses;
use crate::messages::{self, Reply};
use crate::request::{caller, parts_as};

pub(super) type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(super) struct Xmtp {
    pub envelopes: Envelopes,
    pub memory: Memory,
}

/// xmtpd uses different codes for these two errors, and its clients act on the code alone.
pub(super) fn status(error: Error) -> Status {
    let plain = crate::status::plain(&error);
    match error {
        Error::Session(Ending::Unreadable(_)) => Status::unavailable(plain.message()),
        Error::InvalidWrite(_) => Status::invalid_argument(plain.message()),
        _ => plain,
    }
}

impl Xmtp {
    fn responses<T: 'static, R: Message + 'static>(
        &self,
        opened: Result<impl Stream<Item = Result<T, Error>> + Send + 'static, Error>,
        translate: fn(T) -> Option<Reply<R>>,
    ) -> Answer<Responses<R>> {
        let items = opened.map_err(status)?.map_err(status);
        let replies = items.try_filter_map(move |item| ready(Ok(translate(item))));
        Ok(messages::response(&self.memory, replies.boxed()))
    }
}

#[async_trait]
impl QueryApi for Xmtp {
    type SubscribeStream = Responses<SubscribeResponse>;
    type SubscribeTopicsStream = Responses<SubscribeTopicsResponse>;

    async fn subscribe(
        &self,
        request: Request<Streaming<SubscribeRequest>>,
    ) -> Answer<Self::SubscribeStream> {
        let caller = caller(&request);
        let requests = parts_as(request.extensions()).map(subscribe_request::translate);
        self.responses(self.envelopes.subscribe(&caller, requests), subscribe::response)
    }

    async fn subscribe_topics(
        &self,
        request: Request<SubscribeTopicsRequest>,
    ) -> Answer<Responses<SubscribeTopicsResponse>> {
        let (caller, filters) = (caller(&request), request.into_inner().filters);
        let filters = filters.into_iter().map(wire::add).collect();
        self.responses(self.envelopes.subscribe_topics(&caller, filters), subscribe::topics_response)
    }

    async fn query_envelopes(
        &self,
        request: Request<QueryEnvelopesRequest>,
    ) -> Answer<QueryEnvelopesResponse> {
        let (caller, QueryEnvelopesRequest { query, limit }) = (caller(&request), request.into_inner());
        let stored = self.envelopes.query(&caller, wire::query(query)?, limit).await.map_err(status)?;
        Ok(messages::single_response(&self.memory, Outgoing::of_envelopes(&(), stored, Layout::Bare)))
    }

    async fn get_newest_envelope(
        &self,
        request: Request<GetNewestEnvelopeRequest>,
    ) -> Answer<GetNewestEnvelopeResponse> {
        let topics = wire::topics(&request.get_ref().topics);
        let newest = self.envelopes.newest(&caller(&request), &topics).await.map_err(status)?;
        Ok(messages::single_response(&self.memory, Outgoing::of_envelopes(&(), newest, Layout::Wrapped)))
    }

    async fn get_inbox_ids(&self, request: Request<GetInboxIdsRequest>) -> Answer<GetInboxIdsResponse> {
        let gateway = self.envelopes.gateway().ok_or_else(no_gateway)?;
        let (caller, requests) = (caller(&request), request.into_inner().requests);
        let addresses = Vec::from_iter(requests.iter().map(|request| request.identifier.as_str()));
        let inboxes = gateway.inbox_ids(&caller, &addresses).await.map_err(status)?;
        let responses =
            requests.into_iter().zip(inboxes).map(|(request, inbox)| get_inbox_ids_response::Response {
                identifier: request.identifier,
                identifier_kind: request.identifier_kind,
                inbox_id: inbox.map(|inbox| inbox.to_string()),
            });
        Ok(Response::new(GetInboxIdsResponse { responses: responses.collect() }))
    }
}

#[async_trait]
impl NotificationApi for Xmtp {
    type SubscribeAllEnvelopesStream = Responses<SubscribeEnvelopesResponse>;

    async fn subscribe_all_envelopes(
        &self,
        request: Request<SubscribeAllEnvelopesRequest>,
    ) -> Answer<Self::SubscribeAllEnvelopesStream> {
        self.responses(self.envelopes.subscribe_all(&caller(&request)).await, subscribe::envelopes_response)
    }
}

#[async_trait]
impl MetadataApi for Xmtp {
    type SubscribeSyncCursorStream = Responses<GetSyncCursorResponse>;

    async fn get_sync_cursor(&self, request: Request<GetSyncCursorRequest>) -> Answer<GetSyncCursorResponse> {
        let cursor = self.envelopes.sync_cursor(&caller(&request)).await.map_err(status)?;
        Ok(Response::new(sync_cursor(&cursor)))
    }

    async fn subscribe_sync_cursor(
        &self,
        request: Request<GetSyncCursorRequest>,
    ) -> Answer<Self::SubscribeSyncCursorStream> {
        self.responses(self.envelopes.subscribe_sync_cursor(&caller(&request)).await, |cursor| {
            Some(Reply::Message(sync_cursor(&cursor)))
        })
    }
}

fn sync_cursor(cursor: &VectorCursor) -> GetSyncCursorResponse {
    GetSyncCursorResponse { latest_sync: Some(Cursor { node_id_to_sequence_id: cursor.iter().collect() }) }
}

#[async_trait]
impl PublishApi for Xmtp {
    async fn publish_payer_envelopes(
        &self,
        request: Request<PublishPayerEnvelopesRequest>,
    ) -> Answer<PublishPayerEnvelopesResponse> {
        let (caller, envelopes) = (caller(&request), request.into_inner().payer_envelopes);
        let encoded = envelopes.into_iter().map(|envelope| envelope.encode_to_vec().into()).collect();
        let sealed = self.envelopes.publish(&caller, encoded).await.map_err(status)?;
        Ok(Response::new(PublishPayerEnvelopesResponse { originator_envelopes: wire::envelopes(sealed) }))
    }
}

#[async_trait]
impl ReplicationApi for Xmtp {
    type SubscribeOriginatorsStream = Responses<SubscribeOriginatorsResponse>;
    type SubscribeEnvelopesStream = Responses<SubscribeEnvelopesResponse>;
    type SubscribeTopicsStream = Responses<SubscribeTopicsResponse>;

    async fn subscribe_originators(
        &self,
        request: Request<SubscribeOriginatorsRequest>,
    ) -> Answer<Self::SubscribeOriginatorsStream> {
        let (caller, filter) = (caller(&request), request.into_inner().filter.unwrap_or_default());
        let last_seen = filter.last_seen.ok_or_else(|| {
            Status::invalid_argument("the filter needs last_seen; an empty one starts at the beginning")
        })?;
        let (originators, last_seen) = (filter.originator_node_ids, Some(wire::cursor(last_seen)));
        let query = EnvelopeQuery { topics: Vec::new(), originators, last_seen };
        self.responses(self.envelopes.subscribe_query(&caller, query).await, subscribe::originators_response)
    }

    async fn subscribe_envelopes(
        &self,
        request: Request<SubscribeEnvelopesRequest>,
    ) -> Answer<Self::SubscribeEnvelopesStream> {
        let (caller, query) = (caller(&request), wire::query(request.into_inner().query)?);
        self.responses(self.envelopes.subscribe_query(&caller, query).await, subscribe::envelopes_response)
    }

    async fn subscribe_topics(
        &self,
        request: Request<SubscribeTopicsRequest>,
    ) -> Answer<Responses<SubscribeTopicsResponse>> {
        QueryApi::subscribe_topics(self, request).await
    }

    async fn query_envelopes(
        &self,
        request: Request<QueryEnvelopesRequest>,
    ) -> Answer<QueryEnvelopesResponse> {
        QueryApi::query_envelopes(self, request).await
    }

    async fn get_newest_envelope(
        &self,
        request: Request<GetNewestEnvelopeRequest>,
    ) -> Answer<GetNewestEnvelopeResponse> {
        QueryApi::get_newest_envelope(self, request).await
    }

    async fn get_inbox_ids(&self, request: Request<GetInboxIdsRequest>) -> Answer<GetInboxIdsResponse> {
        QueryApi::get_inbox_ids(self, request).await
    }

    async fn publish_payer_envelopes(
        &self,
        request: Request<PublishPayerEnvelopesRequest>,
    ) -> Answer<PublishPayerEnvelopesResponse> {
        PublishApi::publish_payer_envelopes(self, request).await
    }
}
