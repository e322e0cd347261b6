//! Tells whether a connection has a server process to itself, or goes through a pooler.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use crate::error::Result;

/// A client is given a process id to cancel its queries with. A pooler makes that up, since the process will change.
pub(super) async fn is_direct(client: &Client) -> Result<bool> {
    let serving = client.query_typed("select pg_backend_pid()", &[]).await?;
    let serving = serving.first().and_then(|row| row.try_get::<_, i32>(0).ok());
    // tokio-postgres shows the id only in a cancel request, which ends with it and a key of four bytes.
    let mut request = Vec::new();
    client.cancel_token().cancel_query_raw(Recorder(&mut request), Unencrypted).await?;
    Ok(serving.is_some_and(|id| request.rchunks(4).nth(1) == Some(&id.to_be_bytes())))
}

/// Stands in for a server: it agrees to TLS, and keeps what it is sent.
struct Recorder<'a>(&'a mut Vec<u8>);

struct Unencrypted;

impl AsyncRead for Recorder<'_> {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, answer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        answer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(io::Write::write(self.0, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl<'a> TlsConnect<Recorder<'a>> for Unencrypted {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}
