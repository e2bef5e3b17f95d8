//! The methods, and the shapes that their calls have.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use leat_app::{Caller, Client, Error, Services};
use prost::Message;
use tokio::time::timeout;

use crate::pb::ErrorCode;
use crate::wire::decode;
use crate::{
    Failure, Outgoing, Wave, browse, groups, indexes, operations, projections, streams, subscribe, users,
};

const REQUEST_BYTES_MAX: usize = 1 << 20;
const APPEND_REQUEST_BYTES_MAX: usize = 32 << 20;
const REQUEST_WAIT_MAX: Duration = Duration::from_secs(60);
/// A read that finds nothing for this long sends an empty page, so that its client knows it is not stuck.
const HEARTBEAT: Duration = Duration::from_millis(250);

/// Encoded requests. The stream ends without an error only if its sender ended it deliberately.
pub type Messages = BoxStream<'static, Result<Bytes, Failure>>;

pub struct Call {
    pub services: Services,
    pub caller: Caller,
    pub client: Client,
}

pub struct Answer {
    pub responses: BoxStream<'static, Result<Outgoing, Failure>>,
    /// The history of each wave of a session. A transport may carry these on streams of their own, and drops
    /// them when the responses end.
    pub waves: BoxStream<'static, Wave>,
}

type Handler = fn(Call, Messages) -> BoxFuture<'static, Result<Answer, Failure>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    Changes,
    Appends,
}

pub struct Method {
    pub name: &'static str,
    effect: Effect,
    handler: Handler,
}

macro_rules! methods {
    ($($name:ident: $effect:ident, $shape:ident($handler:path);)+) => {
        &[$(Method {
            name: stringify!($name),
            effect: Effect::$effect,
            handler: |call, requests| $shape(call, requests, $handler).boxed(),
        }),+]
    };
}

const METHODS: &[Method] = methods! {
    Append: Appends, raw_unary(streams::append);
    AppendBatches: Appends, bidirectional(streams::append_batches);
    Read: Reads, paged(streams::read);
    DeleteStream: Changes, unary(streams::delete);
    EraseStream: Changes, paged(operations::erase);
    ListStreams: Reads, unary(browse::list_streams);
    GetStream: Reads, unary(browse::get_stream);
    ListCategories: Reads, unary(browse::list_categories);
    ListEventTypes: Reads, unary(browse::list_types);
    Search: Reads, paged(browse::search);
    FollowSource: Reads, paged(browse::follow);
    GetStreamMetadata: Reads, unary(streams::metadata);
    SetStreamMetadata: Changes, unary(streams::set_metadata);
    Subscribe: Changes, bidirectional(subscribe::open);
    CreateGroup: Changes, change(groups::create);
    UpdateGroup: Changes, change(groups::update);
    DeleteGroup: Changes, change(groups::delete);
    GetGroup: Reads, unary(groups::get);
    ListGroups: Reads, unary(groups::list);
    PauseGroup: Changes, change(groups::pause);
    ResumeGroup: Changes, change(groups::resume);
    SeekGroup: Changes, change(groups::seek);
    SkipGroupEvent: Changes, change(groups::skip);
    ParkGroupEvent: Changes, change(groups::park);
    ListParked: Reads, paged(groups::parked);
    ReplayParked: Changes, change(groups::replay);
    DiscardParked: Changes, change(groups::discard);
    CreateIndex: Changes, change(indexes::create);
    TryIndex: Reads, unary(indexes::trial);
    DeleteIndex: Changes, change(indexes::delete);
    GetIndex: Reads, unary(indexes::get);
    ListIndexes: Reads, unary(indexes::list);
    StartIndex: Changes, change(indexes::start);
    StopIndex: Changes, change(indexes::stop);
    SkipIndexEvent: Changes, change(indexes::skip);
    CreateProjection: Changes, change(projections::create);
    UpdateProjection: Changes, change(projections::update);
    EnableProjection: Changes, change(projections::enable);
    DisableProjection: Changes, change(projections::disable);
    ResetProjection: Changes, change(projections::reset);
    DeleteProjection: Changes, change(projections::delete);
    GetProjection: Reads, unary(projections::get);
    ListProjections: Reads, unary(projections::list);
    GetProjectionState: Reads, unary(projections::state);
    ListProjectionStates: Reads, unary(projections::states);
    TryProjection: Reads, unary(projections::trial);
    GetLog: Reads, unary(operations::log);
    ListNodes: Reads, unary(operations::nodes);
    StartScavenge: Changes, unary(operations::start_scavenge);
    GetScavenge: Reads, unary(operations::scavenge);
    StopScavenge: Changes, unary(operations::stop_scavenge);
    CreateUser: Changes, unary(users::create);
    UpdateUser: Changes, unary(users::update);
    DeleteUser: Changes, unary(users::delete);
    GetUser: Reads, unary(users::get);
    ListUsers: Reads, unary(users::list);
    DisableUser: Changes, unary(users::disable);
    EnableUser: Changes, unary(users::enable);
    SetPassword: Changes, unary(users::set_password);
    GetCaller: Reads, unary(users::caller);
};

impl Method {
    pub fn named(name: &str) -> Result<&'static Self, Failure> {
        let unknown =
            || Failure::new(ErrorCode::Unsupported, format!("this server has no method {name:.100}"));
        METHODS.iter().find(|method| method.name == name).ok_or_else(unknown)
    }

    /// The transport refuses a longer request before it reads it.
    pub fn request_bytes_max(&self) -> usize {
        if self.effect == Effect::Appends { APPEND_REQUEST_BYTES_MAX } else { REQUEST_BYTES_MAX }
    }

    /// The failure of a call that is dropped at its timeout.
    pub fn timed_out(&self, timeout: Duration) -> Failure {
        let mut failure =
            Failure::new(ErrorCode::DeadlineExceeded, format!("the call did not end in {timeout:?}"));
        failure.0.may_have_applied = self.effect != Effect::Reads;
        failure
    }

    /// For a method with one response, the work is done by the time this returns.
    pub async fn call(&self, call: Call, requests: Messages) -> Result<Answer, Failure> {
        (self.handler)(call, requests).await
    }
}

impl Answer {
    pub(crate) fn of<T: Into<Outgoing> + 'static>(
        responses: impl Stream<Item = Result<T, Failure>> + Send + 'static,
    ) -> Self {
        let responses = responses.map_ok(T::into).boxed();
        Self { responses, waves: stream::empty().boxed() }
    }
}

/// Also waits for the end of the request stream, so that a call which is cut off has no effect.
async fn only_request(mut requests: Messages) -> Result<Bytes, Failure> {
    let read = async {
        match (requests.try_next().await?, requests.try_next().await?) {
            (Some(request), None) => Ok(request),
            _ => Err(Failure::new(ErrorCode::Malformed, "this method takes exactly one request")),
        }
    };
    let late = |_| {
        Failure::new(
            ErrorCode::DeadlineExceeded,
            format!("the request was not whole after {REQUEST_WAIT_MAX:?}"),
        )
    };
    timeout(REQUEST_WAIT_MAX, read).await.map_err(late)?
}

/// One request, which the handler decodes itself, and one response.
async fn raw_unary<A: Message + 'static, F: Future<Output = Result<A, Failure>>>(
    call: Call,
    requests: Messages,
    handler: impl FnOnce(Call, Bytes) -> F,
) -> Result<Answer, Failure> {
    let response = handler(call, only_request(requests).await?).await?;
    Ok(Answer::of(stream::iter([Ok(response)])))
}

async fn unary<Q: Message + Default, A: Message + 'static, F: Future<Output = Result<A, Error>>>(
    call: Call,
    requests: Messages,
    handler: impl FnOnce(Call, Q) -> F,
) -> Result<Answer, Failure> {
    raw_unary(call, requests, |call, request| async { Ok(handler(call, decode(request)?).await?) }).await
}

/// A change to a group or an index. Its response has no fields.
async fn change<Q: Message + Default, F: Future<Output = Result<(), Error>>>(
    call: Call,
    requests: Messages,
    handler: impl FnOnce(Call, Q) -> F,
) -> Result<Answer, Failure> {
    let handler =
        |call, request| async { Ok(handler(call, decode(request)?).await.map_err(Error::of_change)?) };
    raw_unary(call, requests, handler).await
}

/// One request, and pages in return.
async fn paged<Q: Message + Default, A: Into<Outgoing> + Default + Send + 'static, F>(
    call: Call,
    requests: Messages,
    handler: impl FnOnce(Call, Q) -> F,
) -> Result<Answer, Failure>
where
    F: Future<Output = Result<BoxStream<'static, Result<A, Error>>, Error>> + Send + 'static,
{
    let opening = handler(call, decode(only_request(requests).await?)?);
    let mut pages = stream::once(opening).try_flatten().boxed();
    let mut responses = Box::pin(async_stream::stream! {
        while let Some(page) = timeout(HEARTBEAT, pages.next()).await.unwrap_or_else(|_| Some(Ok(A::default()))) {
            yield page.map_err(Failure::from);
        }
    });
    // gRPC sends its headers once this returns. Waiting for the first page spares them a packet of their own.
    let first = responses.next().await;
    Ok(Answer::of(stream::iter(first).chain(responses)))
}

async fn bidirectional(
    call: Call,
    requests: Messages,
    handler: fn(Call, Messages) -> Result<Answer, Failure>,
) -> Result<Answer, Failure> {
    handler(call, requests)
}
