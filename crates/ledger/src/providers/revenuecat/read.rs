//! Reads RevenueCat's events, which tell of changes. `fold::app_store` plays them in order.

use oncehook_core::Mode;

use crate::fact::Change;
use crate::field::Field;
use crate::fold::app_store::{Action, MAX_USERS, StoreEvent, add_users};
use crate::fold::customer::{CustomerFact, Move};
use crate::fold::subscription::{Access, SubscriptionFact};
use crate::key::{self, Kind};
use crate::read::{MAX_ITEMS, Read, Reader, need};
use crate::time::DAY;

pub(super) fn read(reader: &mut Reader, root: Field) -> Read {
    let event = root.get("event");
    let kind = need(event.get("type").text(), "event.type")?;
    let timestamp = event.get("event_timestamp_ms").unix_millis();
    if let Some(at) = timestamp {
        reader.happened(at * 1000);
    }
    let at = || need(timestamp, "event.event_timestamp_ms");
    let transaction = event.get("transaction_id").id();
    let id = event.get("original_transaction_id").id().or(transaction.clone());
    let temporary = kind == "TEMPORARY_ENTITLEMENT_GRANT";
    let action = match kind.as_str() {
        "TRANSFER" => return transfer(reader, event, at()?),
        "INITIAL_PURCHASE" | "RENEWAL" => Action::Subscribed,
        "NON_RENEWING_PURCHASE" => Action::BoughtOnce,
        _ if temporary && id.is_some() => Action::BoughtOnce,
        "SUBSCRIPTION_EXTENDED" => Action::Extended,
        "BILLING_ISSUE" => Action::BillingIssue,
        "CANCELLATION" if event.get("cancel_reason").str() == "CUSTOMER_SUPPORT" => Action::Refunded,
        "CANCELLATION" | "SUBSCRIPTION_PAUSED" => Action::Cancelled,
        "UNCANCELLATION" => Action::Uncancelled,
        "EXPIRATION" => Action::Expired,
        "REFUND_REVERSED" => Action::RefundReversed,
        _ => {
            reader.mention(Kind::Subscription, id);
            reader.mention(Kind::Customer, event.get("app_user_id").id());
            return Ok(());
        }
    };
    let (at, id) = (at()?, need(id, "event.original_transaction_id")?);
    let access = if matches!(action, Action::Refunded | Action::Expired) { Access::No } else { Access::Yes };
    let expires = reader.deadline(event.get("expiration_at_ms"), Field::unix_millis, access)?;
    // Without its grace period, a purchase still ends at its expiry.
    let grace = reader.deadline(event.get("grace_period_expiration_at_ms"), Field::unix_millis, Access::No)?;
    let entitlements = event.get("entitlement_ids").children().take(MAX_ITEMS).filter_map(Field::id);
    let named = [event.get("app_user_id"), event.get("original_app_user_id")];
    let event = StoreEvent {
        at,
        bought: event.get("purchased_at_ms").unix_millis().unwrap_or(at),
        action,
        transaction,
        expires: if temporary { Some(expires.unwrap_or(i64::MAX).min(at + DAY)) } else { expires },
        grace,
        trial: event.get("period_type").str() == "TRIAL",
        product: event.get("product_id").id(),
        entitlements: entitlements.filter(|name| key::is_name(name)).collect(),
        users: users(reader, named.into_iter().chain(event.get("aliases").children())),
        event: reader.event(),
    };
    reader.say(Kind::Subscription, &id, Change::Subscription(SubscriptionFact::Store(Box::new(event))));
    Ok(())
}

fn users<'a>(reader: &mut Reader, named: impl Iterator<Item = Field<'a>>) -> Vec<String> {
    let mut users = Vec::new();
    add_users(&mut users, &named.take(MAX_USERS).filter_map(|user| reader.subject_in(user)).collect::<Vec<_>>());
    users
}

fn transfer(reader: &mut Reader, event: Field, at: i64) -> Read {
    let from = users(reader, event.get("transferred_from").children());
    let to = users(reader, event.get("transferred_to").children());
    need(from.first(), "event.transferred_from")?;
    need(to.first(), "event.transferred_to")?;
    // One user can hold sandbox and production purchases, and a transfer that names neither moves both.
    let modes = if event.get("environment").is_null() { vec![Mode::Live, Mode::Test] } else { vec![reader.mode] };
    for mode in modes {
        reader.mode = mode;
        let givers = from.iter().map(|user| (user, to.clone()));
        for (user, to) in givers.chain(to.iter().map(|user| (user, Vec::new()))) {
            reader.say(Kind::Customer, user, Change::Customer(CustomerFact::Moved(Move { at, to })));
        }
    }
    Ok(())
}
