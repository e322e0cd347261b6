//! An app that deliveries go to.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use oncehook::Destination;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{MINUTE, Result};

pub const SECRET: &str = "whsec_b25jZWhvb2sgdGVzdCBzZWNyZXQgMDEyMzQ1Njc4OQ==";

#[derive(Clone, Debug)]
pub struct Delivery {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Delivery {
    pub fn header(&self, name: &str) -> String {
        String::from_utf8_lossy(self.headers[name].as_bytes()).into()
    }
}

pub struct App {
    pub url: String,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
    status: watch::Sender<Option<u16>>,
}

impl App {
    /// With no `status`, requests hang until [`answer`](Self::answer) gives one.
    pub async fn start(status: Option<u16>) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/hook", listener.local_addr()?);
        let app = Self { url, deliveries: Arc::default(), status: watch::Sender::new(status) };
        let (deliveries, status) = (app.deliveries.clone(), app.status.clone());
        let router = axum::Router::new().fallback(async move |headers: HeaderMap, body: Bytes| {
            deliveries.lock().push(Delivery { headers, body });
            let status = status.subscribe().wait_for(Option::is_some).await.unwrap().unwrap();
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], "the app's\nown words")
        });
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(app)
    }

    /// It has three attempts, one and ten minutes apart.
    pub fn destination(&self, name: &str) -> Destination {
        Destination::new(name, &self.url, SECRET).unwrap().retry(vec![MINUTE, 10 * MINUTE]).timeout(5 * MINUTE)
    }

    pub fn answer(&self, status: u16) {
        self.status.send_replace(Some(status));
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries.lock().clone()
    }
}
