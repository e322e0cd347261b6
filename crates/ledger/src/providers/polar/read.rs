//! Reads Polar's events.
//!
//! Only an object's status counts, never the event's name: `subscription.canceled` is usually still `active`.

use crate::field::Field;
use crate::fold::order::{Effect, Line, Payment, Quote, Reversal, Stage};
use crate::fold::subscription::{Access, SubscriptionItem, Terms};
use crate::key::Kind;
use crate::read::{Read, Reader, need};

pub(super) fn read(reader: &mut Reader, root: Field) -> Read {
    let data = root.get("data");
    let timestamp = root.get("timestamp").or(data.get("modified_at")).or(data.get("created_at")).date_micros();
    if let Some(at) = timestamp {
        reader.happened(at);
    }
    let read = match root.get("type").str().split('.').next() {
        Some("subscription") => subscription,
        Some("order") => order,
        Some("refund") => refund,
        entity => {
            reader
                .mention(Kind::Customer, if entity == Some("customer") { data.get("id").id() } else { customer(data) });
            return Ok(());
        }
    };
    need(timestamp, "timestamp")?;
    read(reader, need(data.get("id").id(), "data.id")?, need(data.get("status").text(), "data.status")?, data)
}

fn customer(data: Field) -> Option<String> {
    data.get("customer_id").or(data.get("customer")).reference()
}

fn product(data: Field) -> Vec<String> {
    data.get("product_id").or(data.get("product")).reference().into_iter().collect()
}

fn subject(reader: &mut Reader, data: Field) -> Option<String> {
    reader.subject(data.get("metadata")).or_else(|| reader.subject_in(data.get("customer").get("external_id")))
}

fn subscription(reader: &mut Reader, id: String, status: String, data: Field) -> Read {
    let (access, period_end) = (Access::of(&status), data.get("current_period_end").date());
    let cancels = data.get("cancel_at_period_end").is_true();
    let ends_at = data.get("ends_at").or(if cancels { data.get("current_period_end") } else { Field::default() });
    let until = reader.deadline(ends_at, Field::date, access)?;
    let terms = Terms {
        access,
        status,
        until,
        renews: period_end.filter(|_| access != Access::No && until.is_none()),
        items: vec![SubscriptionItem { ids: product(data), quantity: data.get("seats").quantity().unwrap_or(1) }],
        subject: subject(reader, data),
        customer: customer(data),
        created: data.get("created_at").date(),
        ..Terms::default()
    };
    reader.subscription(&id, reader.snapshot(terms));
    Ok(())
}

fn order(reader: &mut Reader, id: String, status: String, data: Field) -> Read {
    reader.mention(Kind::Subscription, data.get("subscription_id").id());
    let stage = match status.as_str() {
        "paid" | "partially_refunded" => Stage::Paid,
        "refunded" => Stage::Refunded,
        "void" => Stage::Failed,
        _ => Stage::Pending,
    };
    let recurring = data.get("billing_reason").str() != "purchase";
    let price = need(data.get("subtotal_amount").integer(), "data.subtotal_amount")?;
    let line = Line { sku: None, ids: product(data), quantity: data.get("seats").quantity(), price };
    let currency = data.get("currency").currency();
    let payment = Payment {
        stage,
        refunded: with_tax(data, "refunded_amount", "refunded_tax_amount"),
        amount: need(data.get("total_amount").integer(), "data.total_amount")?,
        quote: Quote { currency: currency.clone(), lines: if recurring { Vec::new() } else { vec![line] } },
        currency,
        recurring,
        subject: subject(reader, data),
        customer: customer(data),
        account: None,
        created: data.get("created_at").date(),
    };
    reader.sale(&id, payment);
    if !recurring {
        reader.email(&id, data.get("customer").get("email"), true);
    }
    Ok(())
}

fn with_tax(data: Field, net: &str, tax: &str) -> i64 {
    data.get(net).amount().unwrap_or(0).saturating_add(data.get(tax).amount().unwrap_or(0))
}

fn refund(reader: &mut Reader, id: String, status: String, data: Field) -> Read {
    reader.mention(Kind::Other, Some(id.clone()));
    reader.mention(Kind::Subscription, data.get("subscription_id").id());
    let order = need(data.get("order_id").id(), "data.order_id")?;
    let (rank, effect) = match status.as_str() {
        "pending" => (0, Effect::None),
        "succeeded" => (1, Effect::Refund),
        _ => (2, Effect::None),
    };
    let amount = with_tax(data, "amount", "tax_amount");
    reader.reversal(&order, id, Reversal { rank, effect, amount, ..Reversal::default() });
    let dispute = data.get("dispute");
    if dispute.is_object() { reader.dispute(&order, dispute) } else { Ok(()) }
}
