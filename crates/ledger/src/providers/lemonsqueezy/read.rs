//! Reads Lemon Squeezy's events and objects. Events have no time of their own, so they are ordered by `updated_at`.

use crate::fact::Change;
use crate::field::Field;
use crate::fold::order::{Line, OrderFact, Payment, Quote, Stage};
use crate::fold::subscription::{Access, SubscriptionFact, SubscriptionItem, Terms};
use crate::key::Kind;
use crate::read::{Read, Reader, need};
use crate::time::SECOND;
use crate::timeline::{Snapshot, rank};

pub(super) fn read(reader: &mut Reader, root: Field) -> Read {
    // A fetched object may come bare, as an item of a list does.
    let data = if reader.fetched.is_some() { root.get("data").or(root) } else { root.get("data") };
    let (meta, attributes) = (root.get("meta"), data.get("attributes"));
    let (name, kind) = (meta.get("event_name").str(), data.get("type").str());
    let updated_at = attributes.get("updated_at").date_micros();
    if let Some(at) = updated_at {
        reader.happened(at);
    }
    if !matches!(kind, "subscriptions" | "orders") {
        if name.starts_with("subscription_") || name.starts_with("order_") {
            need(data.get("type").text(), "data.type")?;
        }
        let customer = if kind == "customers" { data.get("id") } else { attributes.get("customer_id") };
        reader.mention(Kind::Subscription, attributes.get("subscription_id").id());
        reader.mention(Kind::Order, attributes.get("order_id").id());
        reader.mention(Kind::Customer, customer.id());
        return Ok(());
    }
    need(updated_at, "data.attributes.updated_at")?;
    let id = need(data.get("id").id(), "data.id")?;
    let status = need(attributes.get("status").text(), "data.attributes.status")?;
    // Custom data belongs to the checkout, not the snapshot: fetched objects lack it.
    let checkout = reader.subject(meta.get("custom_data")).map(|subject| reader.checkout(subject));
    let (kind, owned) = if kind == "orders" {
        order(reader, &id, &status, attributes)?;
        (Kind::Order, checkout.map(OrderFact::CheckedOut).map(Change::Order))
    } else {
        subscription(reader, &id, status, name, attributes)?;
        (Kind::Subscription, checkout.map(SubscriptionFact::CheckedOut).map(Change::Subscription))
    };
    if let Some(change) = owned {
        reader.say(kind, &id, change);
    }
    Ok(())
}

fn subscription(reader: &mut Reader, id: &str, status: String, name: &str, attributes: Field) -> Read {
    let ends_at = if status == "cancelled" { attributes.get("ends_at") } else { Field::default() };
    let until = reader.deadline(ends_at, Field::date, Access::Yes)?;
    let access = match status.as_str() {
        "active" | "on_trial" => Access::Yes,
        "paused" if attributes.get("pause").get("mode").str() == "free" => Access::Yes,
        "cancelled" if until.is_some() => Access::Yes,
        "past_due" => Access::PastDue,
        _ => Access::No,
    };
    let rank = match reader.fetched {
        Some(at) if at >= reader.at() + SECOND => rank::CONFIRMED,
        _ if status == "expired" => rank::ENDED,
        Some(_) => rank::FETCHED,
        None if name == "subscription_created" => rank::CREATED,
        None => 0,
    };
    let quantity = attributes.get("first_subscription_item").get("quantity").quantity();
    // Usage-based items have a quantity of 0.
    let item = SubscriptionItem {
        ids: attributes.get("variant_id").id().into_iter().collect(),
        quantity: quantity.unwrap_or(1).max(1),
    };
    let terms = Terms {
        access,
        until,
        renews: attributes.get("renews_at").date().filter(|_| !matches!(&*status, "cancelled" | "expired" | "paused")),
        status,
        items: vec![item],
        customer: attributes.get("customer_id").id(),
        created: attributes.get("created_at").date(),
        ..Terms::default()
    };
    reader.subscription(id, Snapshot { rank, ..reader.snapshot(terms) });
    if let Some(order) = attributes.get("order_id").id() {
        reader.order(&order, OrderFact::Recurring);
    }
    Ok(())
}

fn order(reader: &mut Reader, id: &str, status: &str, attributes: Field) -> Read {
    let stage = match status {
        "paid" | "partial_refund" => Stage::Paid,
        "refunded" => Stage::Refunded,
        "failed" | "fraudulent" => Stage::Failed,
        _ => Stage::Pending,
    };
    let amount = need(attributes.get("total").amount(), "data.attributes.total")?;
    let subtotal = need(attributes.get("subtotal").amount(), "data.attributes.subtotal")?;
    let item = attributes.get("first_order_item");
    let line = Line {
        sku: None,
        ids: item.get("variant_id").id().into_iter().collect(),
        quantity: item.get("quantity").quantity(),
        price: subtotal - attributes.get("setup_fee").amount().unwrap_or(0),
    };
    let currency = attributes.get("currency").currency();
    let refunded = attributes.get("refunded_amount").amount().unwrap_or(0);
    let payment = Payment {
        stage,
        refunded: if stage == Stage::Refunded { amount } else { refunded },
        amount,
        quote: Quote { currency: currency.clone(), lines: vec![line] },
        currency,
        customer: attributes.get("customer_id").id(),
        created: attributes.get("created_at").date(),
        ..Payment::default()
    };
    reader.sale(id, payment);
    reader.email(id, attributes.get("user_email"), true);
    Ok(())
}
