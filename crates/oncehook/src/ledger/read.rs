//! Reads one subject or object.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use oncehook_ledger::{Account, Entitlement, Key, Kind, Order, OrderStatus, Subject, Subscription};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Ledger;
use super::family::{self, Via};
use super::objects::{IS_KEY, key_values};
use crate::error::{Error, Result};

const MAX_WAIT: Duration = Duration::from_secs(60);
/// Waiting reads poll, which works across instances and poolers, so their number in a process is limited.
static WAITING: Semaphore = Semaphore::const_new(1024);

impl Ledger {
    /// What a subject holds, and its newest 100 subscriptions and orders. An unknown subject holds nothing.
    pub async fn subject(&self, subject: &str) -> Result<Subject> {
        family::subject(&self.engine.0.store, &self.key(Kind::Subject, "", subject)?, self.now()).await
    }

    /// [`subject`](Self::subject) as JSON, and faster than serializing that.
    pub async fn subject_json(&self, subject: &str) -> Result<String> {
        family::subject_json(&self.engine.0.store, &self.key(Kind::Subject, "", subject)?, self.now()).await
    }

    /// What a subject holds now. It reads one row, however much the subject has bought.
    pub async fn entitlements(&self, subject: &str) -> Result<BTreeMap<String, Entitlement>> {
        Ok(self.view(&self.key(Kind::Subject, "", subject)?, oncehook_ledger::entitlements).await?.unwrap_or_default())
    }

    /// Whether a subject holds an entitlement now.
    pub async fn has(&self, subject: &str, entitlement: &str) -> Result<bool> {
        Ok(self.entitlements(subject).await?.contains_key(entitlement))
    }

    /// The subject, as soon as it holds the entitlement or after `timeout` (a minute at most).
    pub async fn wait_for(&self, subject: &str, entitlement: &str, timeout: Duration) -> Result<Subject> {
        poll(timeout, || self.has(subject, entitlement), |held| *held).await?;
        self.subject(subject).await
    }

    /// A subscription, by the provider's id.
    pub async fn subscription(&self, provider: &str, id: &str) -> Result<Option<Subscription>> {
        self.view(&self.key(Kind::Subscription, provider, id)?, Subscription::from_view).await
    }

    /// An order, by the provider's id. For Stripe, the Checkout Session's or the PaymentIntent's.
    pub async fn order(&self, provider: &str, id: &str) -> Result<Option<Order>> {
        let text = format!("select o.view, o.state from oncehook_objects o where {IS_KEY}");
        let key = self.key(Kind::Order, provider, id)?;
        match self.engine.0.store.read::<(Option<String>, Vec<u8>)>(&text, &key_values(&key)).await?.pop() {
            Some((Some(view), _)) => Ok(Some(Order::from_view(&view, self.now())?)),
            Some((None, state)) => match oncehook_ledger::alias(&state) {
                Some(merged) => self.view(&merged, Order::from_view).await,
                None => Ok(None),
            },
            None => Ok(None),
        }
    }

    /// The order, as soon as it is known and not `pending`, or after `timeout` (a minute at most).
    pub async fn wait_for_order(&self, provider: &str, id: &str, timeout: Duration) -> Result<Option<Order>> {
        let decided = |order: &Option<Order>| order.as_ref().is_some_and(|order| order.status != OrderStatus::Pending);
        poll(timeout, || self.order(provider, id), decided).await
    }

    /// A Stripe connected account, with its newest 100 payouts and transfers.
    pub async fn account(&self, id: &str) -> Result<Option<Account>> {
        family::account(Via::Store(&self.engine.0.store), &self.key(Kind::Account, "stripe", id)?, self.now()).await
    }

    pub(super) fn now(&self) -> Timestamp {
        self.engine.0.store.clock().now()
    }

    async fn view<T>(&self, key: &Key, parse: impl Fn(&str, Timestamp) -> serde_json::Result<T>) -> Result<Option<T>> {
        let text = format!("select o.view from oncehook_objects o where {IS_KEY}");
        let view = self.engine.0.store.read::<Option<String>>(&text, &key_values(key)).await?.pop().flatten();
        Ok(view.map(|view| parse(&view, self.now())).transpose()?)
    }
}

async fn poll<T, F>(timeout: Duration, read: impl Fn() -> F, done: impl Fn(&T) -> bool) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + timeout.min(MAX_WAIT);
    let (mut pause, mut place) = (Duration::from_millis(20), None);
    loop {
        let found = read().await?;
        if done(&found) || Instant::now() >= deadline {
            return Ok(found);
        }
        if place.is_none() {
            place = Some(WAITING.try_acquire().map_err(|_| Error::unavailable("1024 reads are waiting already"))?);
        }
        tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}
