//! XMTP's loads for the memory suite. Each must be served in the end.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use leat_client::Bytes;
use leat_wire::xmtp::xmtpv4::message_api::{EnvelopesQuery, QueryEnvelopesRequest, QueryEnvelopesResponse};
use prost::Message;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use super::client::{Stream, envelope, publish, sized_envelope};
use crate::server::Server;
use crate::server::Transport::Grpc;
use crate::suites::memory::serve_another;

const MIB: usize = 1 << 20;

/// A connection on which the server can send little that is not read.
async fn narrow(server: &Server) -> Result<Channel> {
    Ok(Endpoint::from_shared(server.url(Grpc))?.initial_stream_window_size(65_535).connect().await?)
}

pub async fn stalled_streams(server: &Server, count: usize) -> Result<()> {
    const ENVELOPES: u64 = 1_000;
    const STREAMS_PER_CONNECTION: usize = 20;
    let envelopes = (0..ENVELOPES).map(|_| envelope(0)).collect::<Result<_>>()?;
    publish(server.channel().await?, envelopes).await?;
    let mut streams = Vec::new();
    for _ in 0..count.div_ceil(STREAMS_PER_CONNECTION) {
        let channel = narrow(server).await?;
        for _ in 0..STREAMS_PER_CONNECTION {
            let mut stream = Stream::open(channel.clone()).await?;
            stream.add(0..1, 0)?;
            streams.push(stream);
        }
    }
    serve_another(&server.client(Grpc).await?).await?;
    try_join_all(streams.iter_mut().map(|stream| stream.expect(1, ENVELOPES))).await.map(drop)
}

/// Each query has a cursor of its own, so that together they ask for far more than the budget.
pub async fn stalled_queries(server: &Server, count: usize) -> Result<()> {
    const IN_ANSWER: usize = 24;
    const STRIDE: usize = 6;
    for _ in 0..count * STRIDE + IN_ANSWER {
        publish(server.channel().await?, vec![sized_envelope(0, MIB)?]).await?;
    }
    let query = async |number: usize| -> Result<Body> {
        let mut query = EnvelopesQuery { originator_node_ids: vec![100], ..Default::default() };
        query.last_seen.get_or_insert_default().node_id_to_sequence_id.insert(100, (number * STRIDE) as u64);
        let message = QueryEnvelopesRequest { query: Some(query), limit: 0 }.encode_to_vec();
        let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
        // tonic's own client would read the answer at once.
        let request = http::Request::post("/xmtp.xmtpv4.message_api.QueryApi/QueryEnvelopes")
            .header("content-type", "application/grpc")
            .body(Body::new(Full::<Bytes>::from(framed)))?;
        Ok(narrow(server).await?.oneshot(request).await?.into_body())
    };
    let answers = try_join_all((0..count).map(query)).await?;
    serve_another(&server.client(Grpc).await?).await?;
    for answer in answers {
        let framed = answer.collect().await?.to_bytes();
        let answer = QueryEnvelopesResponse::decode(framed.get(5..).unwrap_or_default())?;
        ensure!(answer.envelopes.len() == IN_ANSWER, "a query got {} envelopes", answer.envelopes.len());
    }
    Ok(())
}

pub async fn fan_out(server: &Server, count: usize) -> Result<()> {
    let mut streams = Vec::new();
    for _ in 0..count {
        let mut stream = Stream::open(server.channel().await?).await?;
        stream.add(0..1, 0)?;
        stream.expect(1, 0).await?;
        streams.push(stream);
    }
    publish(server.channel().await?, vec![sized_envelope(0, 10 * MIB)?]).await?;
    try_join_all(streams.iter_mut().map(Stream::expect_one_live)).await.map(drop)
}
