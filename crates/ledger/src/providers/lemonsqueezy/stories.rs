//! Made-up webhooks in Lemon Squeezy's shape.

use serde_json::{Value, json};

use crate::stories::{Plot, Teller, with};

pub(super) const STORIES: &[Plot] =
    &[Plot::SUBSCRIPTION, Plot::CANCELLATION, Plot::ORDER, Plot::REFUND, Plot::PAST_DUE];

pub(super) fn tell(teller: &mut Teller, story: &str) {
    let (options, total) = (teller.options, teller.total());
    let recurring = !matches!(story, "order" | "refund");
    let order_id = teller.number(if recurring { "first order" } else { "order" });
    let variant = options.price.as_ref().map_or(json!(1), |id| id.parse::<u64>().map_or(json!(id), Value::from));
    let product = json!({"order_id": order_id, "product_id": teller.number("product"), "variant_id": variant,
        "product_name": teller.product_name(), "variant_name": "Default"});
    let order = json!({"status": "paid", "identifier": teller.uuid("order"),
        "currency": options.currency.to_uppercase(),
        "subtotal": total, "discount_total": 0, "setup_fee": 0, "tax": 0, "tax_inclusive": false, "total": total,
        "refunded": false, "refunded_amount": 0, "refunded_at": null,
        "first_order_item": with(&product, json!({"price": options.amount, "quantity": options.quantity}))});
    send(teller, 0, "order_created", order_id, &order);
    if story == "refund" {
        let refund =
            json!({"status": "refunded", "refunded": true, "refunded_amount": total, "refunded_at": teller.date(9)});
        send(teller, 9, "order_refunded", order_id, &with(&order, refund));
    }
    if !recurring {
        return;
    }

    let id = teller.number("subscription");
    let fields = json!({"status": "active", "cancelled": false, "pause": null, "trial_ends_at": null, "ends_at": null,
        "renews_at": teller.renewal(), "card_brand": "visa", "card_last_four": "4242",
        "first_subscription_item": {"id": teller.number("item"), "subscription_id": id, "quantity": options.quantity}});
    let subscription = with(&product, fields);
    send(teller, 1, "subscription_created", id, &subscription);
    send(teller, 1, "subscription_updated", id, &subscription);
    if story == "past_due" {
        send(teller, 8, "subscription_updated", id, &with(&subscription, json!({"status": "past_due"})));
    } else if story == "cancellation" {
        let cancelled =
            with(&subscription, json!({"status": "cancelled", "cancelled": true, "ends_at": teller.date(9)}));
        send(teller, 8, "subscription_cancelled", id, &cancelled);
        send(teller, 9, "subscription_expired", id, &with(&cancelled, json!({"status": "expired"})));
    }
}

fn send(teller: &mut Teller, step: i64, name: &str, id: u64, attributes: &Value) {
    let (test_mode, webhook_id) = (!teller.is_live(), teller.uuid(&teller.event_label(name, &json!({"id": id}))));
    let shared = json!({"store_id": 1, "customer_id": teller.number("customer"), "user_name": "A Buyer",
        "user_email": teller.email(), "created_at": teller.date(0), "updated_at": teller.date(step),
        "test_mode": test_mode});
    let mut meta = json!({"event_name": name, "test_mode": test_mode, "webhook_id": webhook_id});
    if teller.options.subject.is_some() {
        meta["custom_data"] = teller.metadata();
    }
    let kind = if name.starts_with("order") { "orders" } else { "subscriptions" };
    let data = json!({"type": kind, "id": id.to_string(), "attributes": with(attributes, shared)});
    teller.send(webhook_id, name, &json!({"meta": meta, "data": data}));
}
