//! A subject or an account, with the lists of what belongs to it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use oncehook_ledger::{Account, Key, Kind, Order, Payout, Subject, Subscription, Transfer};

use super::objects::{IS_KEY, key_values};
use crate::error::Result;
use crate::store::{Sql, Store};

/// The API reads what is committed, and a notice what is about to be.
#[derive(Clone, Copy)]
pub(super) enum Via<'a> {
    Store(&'a Store),
    Transaction(&'a Sql),
}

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
    async fn read(via: Via<'_>, text: &str, key: &Key, now: Timestamp) -> Result<Self> {
        let mut rows: Vec<(i64, i64, String, String)> = match via {
            Via::Store(store) => store.read(text, &key_values(key)).await?,
            Via::Transaction(sql) => sql.query(text, &key_values(key)).await?,
        };
        // Ties go by id, so that the order of arrival does not show.
        rows.sort_unstable_by(|a, b| (b.1, &b.2).cmp(&(a.1, &a.2)));
        Ok(Self(rows, now))
    }

    fn all<T>(&self, kind: Kind, parse: impl Fn(&str, Timestamp) -> serde_json::Result<T>) -> Result<Vec<T>> {
        self.0.iter().filter(|row| row.0 == kind.code()).map(|row| Ok(parse(&row.3, self.1)?)).collect()
    }
}

/// A [`Subject`] without its orders, and their views.
async fn subject_and_orders(store: &Store, key: &Key, now: Timestamp) -> Result<(Subject, Vec<String>)> {
    let family = Family::read(Via::Store(store), with_lists!(1, 2), key, now).await?;
    let subject = Subject {
        subject: key.id.clone(),
        mode: key.mode,
        entitlements: family.all(Kind::Subject, oncehook_ledger::entitlements)?.pop().unwrap_or_default(),
        subscriptions: family.all(Kind::Subscription, Subscription::from_view)?,
        orders: Vec::new(),
    };
    Ok((subject, family.0.into_iter().filter(|row| row.0 == Kind::Order.code()).map(|row| row.3).collect()))
}

pub(super) async fn subject(store: &Store, key: &Key, now: Timestamp) -> Result<Subject> {
    let (subject, views) = subject_and_orders(store, key, now).await?;
    Ok(Subject { orders: views.iter().map(|view| Order::from_view(view, now)).collect::<Result<_, _>>()?, ..subject })
}

/// An order's view is its JSON already, and reading a hundred only to write them again would take most of the time.
pub(super) async fn subject_json(store: &Store, key: &Key, now: Timestamp) -> Result<String> {
    let (subject, views) = subject_and_orders(store, key, now).await?;
    let json = serde_json::to_string(&subject)?;
    let head = json.strip_suffix("]}").expect("`orders` is the last field");
    Ok([head, &views.join(","), "]}"].concat())
}

pub(super) async fn account(via: Via<'_>, key: &Key, now: Timestamp) -> Result<Option<Account>> {
    let family = Family::read(via, with_lists!(4, 5), key, now).await?;
    let Some(account) = family.all(Kind::Account, Account::from_view)?.pop() else { return Ok(None) };
    let payouts = family.all(Kind::Payout, Payout::from_view)?;
    let text = format!(
        "select coalesce(x.view{{json}} ->> 'currency', ''), (x.view{{json}} ->> 'amount') || ''
        from oncehook_objects o cross join oncehook_links l cross join oncehook_objects x
        where {IS_KEY} and l.target = o.seq and l.kind = 4 and x.seq = l.object and x.status || '' = 'paid'"
    );
    let paid: Vec<(String, Option<String>)> = match via {
        _ if payouts.is_empty() => Vec::new(),
        Via::Store(store) => store.scan(&text, &key_values(key)).await?,
        Via::Transaction(sql) => sql.query(&text, &key_values(key)).await?,
    };
    // Summed here, since SQL's sums fail on overflow.
    let mut paid_out: BTreeMap<String, i64> = payouts.iter().map(|payout| (payout.currency.clone(), 0)).collect();
    for (currency, amount) in paid {
        let sum = paid_out.entry(currency).or_default();
        *sum = sum.saturating_add(amount.and_then(|amount| amount.parse().ok()).unwrap_or(0));
    }
    Ok(Some(Account { payouts, transfers: family.all(Kind::Transfer, Transfer::from_view)?, paid_out, ..account }))
}
