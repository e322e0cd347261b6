//! Reads one subject or object.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use oncehook_ledger::{Account, Entitlement, Key, Kind, Order, OrderStatus, Payout, Subject, Subscription, Transfer};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Ledger;
use super::objects::{IS_KEY, key_values};
use crate::error::{Error, Result};

const MAX_WAIT: Duration = Duration::from_secs(60);
/// Waiting reads poll, which works across instances and poolers, so their number in a process is limited.
static WAITING: Semaphore = Semaphore::const_new(1024);

/// The views of the newest 100 objects of a kind that link to object `o`, as kind, order and view.
macro_rules! linked {
    ($kind:literal) => {
        concat!(
            " union all select * from (select l.kind, l.created_at, x.id, x.view from oncehook_links l
            cross join oncehook_objects x
            where x.seq = l.object and x.view is not null and l.target = (select seq from o) and l.kind = ",
            $kind,
            " order by l.created_at desc, l.object desc limit 100) l"
        )
    };
}

/// One statement, so that an object and its lists are from one moment.
macro_rules! with_lists {
    ($($kind:literal),*) => {
        concat!(
            "with o as (select seq, kind, created_at, id, view from oncehook_objects
                where id = ?1 and kind = ?2 and provider = ?3 and mode = ?4)
            select kind, created_at, id, view from o where view is not null",
            $(linked!($kind)),*
        )
    };
}

/// Views by kind, newest first.
struct Family(Vec<(i64, i64, String, String)>, Timestamp);

impl Family {
    fn all<T>(&self, kind: Kind, parse: impl Fn(&str, Timestamp) -> serde_json::Result<T>) -> Result<Vec<T>> {
        self.0.iter().filter(|row| row.0 == kind.code()).map(|row| Ok(parse(&row.3, self.1)?)).collect()
    }
}

impl Ledger {
    /// What a subject holds, and its newest 100 subscriptions and orders. An unknown subject holds nothing.
    pub async fn subject(&self, subject: &str) -> Result<Subject> {
        let family = self.family(with_lists!(1, 2), &self.key(Kind::Subject, "", subject)?).await?;
        Ok(Subject {
            subject: subject.into(),
            mode: self.mode,
            entitlements: family.all(Kind::Subject, oncehook_ledger::entitlements)?.pop().unwrap_or_default(),
            subscriptions: family.all(Kind::Subscription, Subscription::from_view)?,
            orders: family.all(Kind::Order, Order::from_view)?,
        })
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
        let key = self.key(Kind::Account, "stripe", id)?;
        let family = self.family(with_lists!(4, 5), &key).await?;
        let Some(account) = family.all(Kind::Account, Account::from_view)?.pop() else { return Ok(None) };
        let text = format!(
            "select coalesce(x.view{{json}} ->> 'currency', ''), (x.view{{json}} ->> 'amount') || ''
            from oncehook_objects o cross join oncehook_links l cross join oncehook_objects x
            where {IS_KEY} and l.target = o.seq and l.kind = 4 and x.seq = l.object and x.status || '' = 'paid'"
        );
        // Summed here, since SQL's sums fail on overflow.
        let mut paid_out = BTreeMap::<String, i64>::new();
        for (currency, amount) in self.engine.0.store.scan::<(String, Option<String>)>(&text, &key_values(&key)).await?
        {
            let sum = paid_out.entry(currency).or_default();
            *sum = sum.saturating_add(amount.and_then(|amount| amount.parse().ok()).unwrap_or(0));
        }
        let payouts = family.all(Kind::Payout, Payout::from_view)?;
        payouts.iter().for_each(|payout| _ = paid_out.entry(payout.currency.clone()).or_default());
        Ok(Some(Account { payouts, transfers: family.all(Kind::Transfer, Transfer::from_view)?, paid_out, ..account }))
    }

    pub(super) fn now(&self) -> Timestamp {
        self.engine.0.store.clock().now()
    }

    async fn view<T>(&self, key: &Key, parse: impl Fn(&str, Timestamp) -> serde_json::Result<T>) -> Result<Option<T>> {
        let text = format!("select o.view from oncehook_objects o where {IS_KEY}");
        let view = self.engine.0.store.read::<Option<String>>(&text, &key_values(key)).await?.pop().flatten();
        Ok(view.map(|view| parse(&view, self.now())).transpose()?)
    }

    async fn family(&self, text: &str, key: &Key) -> Result<Family> {
        let mut rows: Vec<(i64, i64, String, String)> = self.engine.0.store.read(text, &key_values(key)).await?;
        // Ties go by id, so that the order of arrival does not show.
        rows.sort_unstable_by(|a, b| (b.1, &b.2).cmp(&(a.1, &a.2)));
        Ok(Family(rows, self.now()))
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
