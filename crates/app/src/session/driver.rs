//! The task that runs one session. It handles requests while reads are pending, so a slow database
//! delays no Ping or Pong.

use std::future::ready;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use leat_domain::session::{Control, Frame, Keepalive, Limits, Mutate, Request, SubscriptionKey};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::Sessions;
use super::pacing::paced;
use super::quota::QuotaShare;
use crate::{Error, Log};

/// A Mutate with more adds and removes is applied off the async threads, where it delays no other session.
const INLINE_CHANGES_MAX: usize = 500;

/// How a session gets events to its subscriptions. The driver does everything else.
pub(super) trait Delivery: Send + 'static {
    type Key: SubscriptionKey;
    /// A request that only this delivery understands.
    type Request: Send + 'static;

    /// Makes room for a Mutate that `control` has checked. An error ends the session.
    fn admit(&mut self, _control: &Control<Self::Key>, _mutate: &Mutate<Self::Key>) -> Result<(), Error> {
        Ok(())
    }

    /// Applies a Mutate that `control` has checked.
    fn apply(
        &mut self,
        control: &mut Control<Self::Key>,
        mutate: Mutate<Self::Key>,
    ) -> impl Future<Output = ()> + Send;

    fn handle(
        &mut self,
        _control: &mut Control<Self::Key>,
        _request: Self::Request,
    ) -> impl Future<Output = ()> + Send {
        ready(())
    }

    /// Starts the work that has become possible. The driver calls it before each wait.
    fn start_work(&mut self, _control: &mut Control<Self::Key>) -> Result<(), Error> {
        Ok(())
    }

    /// Waits until some work is done, and tells `control` the result. It must be cancel-safe.
    fn finish_work(
        &mut self,
        control: &mut Control<Self::Key>,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// The client has half-closed. The session ends once its waves are complete and [`Self::is_drained`].
    fn start_draining(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn is_drained(&self) -> bool {
        true
    }
}

/// A request from the client, by the part of the session that it is for.
pub enum Input<K: SubscriptionKey, R> {
    Control(Request<K>),
    Delivery(R),
}

type InputOf<D> = Input<<D as Delivery>::Key, <D as Delivery>::Request>;
type FrameOf<D> = Frame<<<D as Delivery>::Key as SubscriptionKey>::Data>;

impl Sessions {
    /// Starts a session in a task of its own, so that its deadlines pass even while nobody asks for a frame.
    ///
    /// The end of `inputs` is the half-close, and an error among them ends the session. The frames end without
    /// an error only after a half-close. Dropping them ends the session.
    pub(super) fn start<D: Delivery, E: From<Error> + Send + 'static>(
        &self,
        delivery: D,
        limits: Limits,
        keepalive: Keepalive,
        inputs: BoxStream<'static, Result<InputOf<D>, E>>,
    ) -> Result<BoxStream<'static, Result<FrameOf<D>, E>>, Error> {
        self.log().check_ready()?;
        let mut control = Control::new(limits, keepalive, self.settings.keepalive, now());
        // `Started` does not go through the task, so nothing that a delivery sends by itself can overtake it.
        let started = stream::iter(control.take_frame(now()));
        let driver = Driver { delivery, control, share: self.quota.enter()? };
        let (sender, mut receiver) = mpsc::channel(1);
        let task =
            self.log().tasks().spawn_for_call("session", driver.run(self.log().clone(), inputs, sender));

        let frames = started.chain(stream::poll_fn(move |context| receiver.poll_recv(context))).map(Ok);
        let error = async { task.await.unwrap_or_else(|_| Err(Error::ShuttingDown.into())).err().map(Err) };
        Ok(frames.chain(stream::once(error).flat_map(stream::iter)).boxed())
    }
}

struct Driver<D: Delivery> {
    /// Declared before `control`, and so dropped before the subscriptions. [`super::v1::Wave`] relies on that.
    delivery: D,
    control: Control<D::Key>,
    share: QuotaShare,
}

impl<D: Delivery> Driver<D> {
    async fn run<E: From<Error> + Send + 'static>(
        mut self,
        log: Log,
        inputs: BoxStream<'static, Result<InputOf<D>, E>>,
        frames: mpsc::Sender<FrameOf<D>>,
    ) -> Result<(), E> {
        let mut closing = std::pin::pin!(log.closing());
        let saturation = watch::Sender::new(false);
        let mut inputs = paced(inputs, saturation.subscribe());
        loop {
            self.delivery.start_work(&mut self.control)?;
            let is_saturated = self.control.is_saturated();
            saturation.send_if_modified(|was| std::mem::replace(was, is_saturated) != is_saturated);
            self.share.resize(self.control.load()).map_err(Error::from)?;
            if self.control.is_finished() && self.delivery.is_drained() {
                return Ok(());
            }
            let is_open = !self.control.is_half_closed();
            let has_frame = self.control.has_frame();
            let deadline = OptionFuture::from(self.control.next_deadline().map(|at| sleep_until(at.into())));
            let input = tokio::select! {
                () = &mut closing => return Err(Error::ShuttingDown.into()),
                input = inputs.next(), if is_open => input,
                outcome = self.delivery.finish_work(&mut self.control) => {
                    outcome?;
                    continue;
                }
                Ok(permit) = frames.reserve(), if has_frame => {
                    if let Some(frame) = self.control.take_frame(now()) {
                        permit.send(frame);
                    }
                    continue;
                }
                Some(()) = deadline => {
                    // A request that has already arrived may be the awaited Pong.
                    if is_open && let Some(input) = inputs.next().now_or_never() {
                        input
                    } else {
                        self.control.tick(now()).map_err(Error::from)?;
                        continue;
                    }
                }
            };
            let input = input.transpose()?;
            self = if is_large(input.as_ref()) {
                start_off_thread(self.handle(input).boxed()).await?
            } else {
                self.handle(input).await?
            };
        }
    }

    /// `None` is the half-close. It takes `self` by value so that it can run on another thread.
    async fn handle(mut self, input: Option<InputOf<D>>) -> Result<Self, Error> {
        match input {
            Some(Input::Control(request)) => {
                if let Some(mutate) = self.control.request(request, now(), |load| self.share.resize(load))? {
                    self.delivery.admit(&self.control, &mutate)?;
                    self.delivery.apply(&mut self.control, mutate).await;
                }
            }
            Some(Input::Delivery(request)) => {
                self.delivery.handle(&mut self.control, request).await;
                self.control.heard(now());
            }
            None => {
                self.delivery.start_draining()?;
                self.control.half_close(now());
            }
        }
        Ok(self)
    }
}

fn is_large<K: SubscriptionKey, R>(input: Option<&Input<K, R>>) -> bool {
    let Some(Input::Control(Request::Mutate(mutate))) = input else { return false };
    mutate.adds.len() + mutate.removes.len() > INLINE_CHANGES_MAX
}

/// Runs `work` on a blocking thread until it first has to wait, and the rest of it in this task.
async fn start_off_thread<T: Send + 'static>(
    mut work: BoxFuture<'static, Result<T, Error>>,
) -> Result<T, Error> {
    let first_poll = tokio::task::spawn_blocking(move || (work.as_mut().now_or_never(), work));
    match first_poll.await.map_err(|_| Error::ShuttingDown)? {
        (Some(outcome), _) => outcome,
        (None, rest) => rest.await,
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}
