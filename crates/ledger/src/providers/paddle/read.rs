//! Reads Paddle's events.

use crate::field::Field;
use crate::fold::order::{Effect, Line, Payment, Quote, Reversal, Stage};
use crate::fold::subscription::{Access, SubscriptionItem, Terms};
use crate::key::Kind;
use crate::read::{MAX_ITEMS, Read, Reader, need};

pub(super) fn read(reader: &mut Reader, root: Field) -> Read {
    let (data, occurred_at) = (root.get("data"), root.get("occurred_at").date_micros());
    if let Some(at) = occurred_at {
        reader.happened(at);
    }
    let read = match root.get("event_type").str().split('.').next() {
        Some("subscription") => subscription,
        Some("transaction") => transaction,
        Some("adjustment") => adjustment,
        entity => {
            reader
                .mention(Kind::Customer, data.get(if entity == Some("customer") { "id" } else { "customer_id" }).id());
            return Ok(());
        }
    };
    need(occurred_at, "occurred_at")?;
    read(reader, need(data.get("id").id(), "data.id")?, need(data.get("status").text(), "data.status")?, data)
}

fn ids(item: Field) -> Vec<String> {
    let price = item.get("price");
    [price.get("id").or(item.get("price_id")), price.get("product_id")].into_iter().filter_map(Field::id).collect()
}

fn subscription(reader: &mut Reader, id: String, status: String, data: Field) -> Read {
    let (access, change) = (Access::of(&status), data.get("scheduled_change"));
    let ends = matches!(change.get("action").str(), "cancel" | "pause");
    let item =
        |item: Field| SubscriptionItem { ids: ids(item), quantity: item.get("quantity").quantity().unwrap_or(1) };
    let terms = Terms {
        access,
        status,
        until: reader.deadline(
            if ends { change.get("effective_at") } else { Field::default() },
            Field::date,
            access,
        )?,
        renews: data.get("next_billed_at").date(),
        items: data.get("items").children().take(MAX_ITEMS).map(item).collect(),
        subject: reader.subject(data.get("custom_data")),
        customer: data.get("customer_id").id(),
        created: data.get("created_at").date(),
        ..Terms::default()
    };
    reader.subscription(&id, reader.snapshot(terms));
    Ok(())
}

fn transaction(reader: &mut Reader, id: String, status: String, data: Field) -> Read {
    let subscription = data.get("subscription_id").id();
    reader.mention(Kind::Subscription, subscription.clone());
    let stage = match status.as_str() {
        "paid" | "completed" => Stage::Paid,
        "canceled" => Stage::Failed,
        // Merely opening a checkout makes one of these.
        "draft" | "ready" => {
            reader.mention(Kind::Order, Some(id));
            reader.mention(Kind::Customer, data.get("customer_id").id());
            return Ok(());
        }
        _ => Stage::Pending,
    };
    let (details, currency) = (data.get("details"), data.get("currency_code").currency());
    // `transaction.paid` comes before the subscription has an id, so the prices have to tell.
    let items = data.get("items").children().take(MAX_ITEMS);
    let (once, cycling): (Vec<_>, Vec<_>) = items.partition(|item| item.get("price").get("billing_cycle").is_null());
    let lines = once.into_iter().map(|item| line(item, details, &currency)).collect::<Read<_>>()?;
    let totals = details.get("totals");
    let payment = Payment {
        stage,
        amount: need(totals.get("grand_total").or(totals.get("total")).amount(), "data.details.totals.grand_total")?,
        quote: Quote { currency: currency.clone(), lines },
        currency,
        recurring: subscription.is_some() || !cycling.is_empty(),
        subject: reader.subject(data.get("custom_data")),
        customer: data.get("customer_id").id(),
        created: data.get("created_at").date(),
        ..Payment::default()
    };
    reader.sale(&id, payment);
    Ok(())
}

/// One line with its list price. Paddle's subtotal never includes tax, so for a price that was quoted with tax
/// included, the tax is added back.
fn line(item: Field, details: Field, currency: &str) -> Read<Line> {
    let (price, ids, quantity) = (item.get("price"), ids(item), item.get("quantity").quantity());
    let units = quantity.unwrap_or(1);
    let overrides = price.get("unit_price_overrides").children().map(|local| local.get("unit_price"));
    let mut quoted = (overrides.chain([price.get("unit_price")]))
        .filter(|unit| unit.get("currency_code").str().eq_ignore_ascii_case(currency))
        .filter_map(|unit| unit.get("amount").amount()?.checked_mul(units));
    let mut billed = details.get("line_items").children().take(MAX_ITEMS);
    let billed = billed.find(|line| line.get("price_id").id().as_ref() == ids.first()).unwrap_or_default();
    let totals = billed.get("totals");
    let subtotal = need(totals.get("subtotal").amount(), "data.details.line_items[].totals.subtotal")?;
    let tax = match totals.get("discount").amount() {
        Some(0) | None => totals.get("tax").amount().unwrap_or(0),
        // The tax shown is on the discounted price.
        Some(_) => (subtotal as f64 * billed.get("tax_rate").str().parse::<f64>().unwrap_or(0.0)).round() as i64,
    };
    let gross = subtotal.saturating_add(tax);
    // Paddle rounds each unit's tax.
    let mut near_gross = || quoted.find(|quoted| quoted.abs_diff(gross) <= units.unsigned_abs());
    let price = match price.get("tax_mode").str() {
        "external" => subtotal,
        "internal" => near_gross().unwrap_or(gross),
        _ if tax > 0 => near_gross().unwrap_or(subtotal),
        _ => subtotal,
    };
    Ok(Line { sku: None, ids, quantity, price })
}

fn adjustment(reader: &mut Reader, id: String, status: String, data: Field) -> Read {
    reader.mention(Kind::Other, Some(id.clone()));
    reader.mention(Kind::Subscription, data.get("subscription_id").id());
    let effect = match (data.get("action").str(), status.as_str()) {
        ("refund", "approved") => Effect::Refund,
        ("chargeback", "approved") => Effect::Dispute,
        ("chargeback", "reversed") => Effect::DisputeReversed,
        ("chargeback_reverse", "approved") => Effect::CounterDispute,
        _ => Effect::None,
    };
    let rank = match status.as_str() {
        "pending_approval" => 0,
        "approved" => 1,
        _ => 2,
    };
    let total = need(data.get("totals").get("total").integer(), "data.totals.total")?;
    let reversal = Reversal { rank, effect, amount: total.saturating_abs(), ..Reversal::default() };
    reader.reversal(&need(data.get("transaction_id").id(), "data.transaction_id")?, id, reversal);
    Ok(())
}
