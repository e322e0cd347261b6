use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::Full;
use oncehook_core::Reply;

use super::{Storage, Webhook};

impl<S: Storage, B> tower_service::Service<Request<B>> for Webhook<S>
where
    B: http_body::Body<Data: Send, Error: Send> + Send + 'static,
{
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Answering;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Answering {
        let running = self.running().cloned();
        Answering(Some(Box::pin(async move {
            match running {
                Ok(running) => running.answer(request).await,
                Err(error) => {
                    tracing::error!("answered 503: {error}");
                    Reply::unavailable()
                }
            }
        })))
    }
}

/// The answer to a webhook. Dropped early, as when the sender hangs up, it goes on as a task of its own.
pub struct Answering(Option<BoxFuture<'static, Reply>>);

impl Future for Answering {
    type Output = Result<Response<Full<Bytes>>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let reply = ready!(self.0.as_mut().expect("polled after its end").as_mut().poll(context));
        self.0 = None;
        Poll::Ready(Ok(crate::request::response(reply)))
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        if let Some((rest, runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok())
            && !std::thread::panicking()
        {
            runtime.spawn(rest);
        }
    }
}
