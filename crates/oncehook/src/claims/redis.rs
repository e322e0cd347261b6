use std::{sync::Arc, time::Duration};

use oncehook_core::claim::Answer;
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, aio::MultiplexedConnection};
use tokio::sync::OnceCell;

use super::backend::within;
use crate::Error;

/// One shared connection, made on first use and replaced after any failure.
///
/// The client's own connection manager keeps a connection that has gone silent, or whose server has become a replica.
pub(super) struct Redis {
    client: Client,
    connection: Mutex<Arc<OnceCell<MultiplexedConnection>>>,
}

impl Redis {
    pub(super) fn new(url: &str) -> Result<Self, Error> {
        // The URL is not repeated, since it may hold a password.
        let client = Client::open(url.trim()).map_err(|_| {
            Error::Setup(
                "the Redis URL must look like redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS".into(),
            )
        })?;
        Ok(Self { client, connection: Mutex::default() })
    }

    pub(super) async fn call(&self, command: &[String], timeout: Duration) -> anyhow::Result<Answer> {
        let cell = self.connection.lock().clone();
        let result = within(timeout, async {
            let mut connection = cell.get_or_try_init(|| self.connect()).await?.clone();
            Ok(Answer::Integer { value: redis::Cmd::new().arg(command).query_async(&mut connection).await? })
        })
        .await;
        if result.is_err() {
            let mut current = self.connection.lock();
            if Arc::ptr_eq(&current, &cell) {
                *current = Arc::default();
            }
        }
        result
    }

    async fn connect(&self) -> anyhow::Result<MultiplexedConnection> {
        if matches!(self.client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
            crate::net::install_crypto();
        }
        // The claim sets each call's time limit.
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        self.client.get_multiplexed_async_connection_with_config(&config).await.map_err(|error| {
            if error.to_string().contains("certificate") {
                anyhow::anyhow!("{error}; to accept a self-signed one, as Heroku has, end the Redis URL with #insecure")
            } else {
                error.into()
            }
        })
    }
}
