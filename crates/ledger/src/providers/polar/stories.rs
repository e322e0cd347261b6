//! Made-up webhooks in Polar's shape.

use serde_json::{Value, json};

use crate::stories::{Plot, Teller, with};

pub(super) const STORIES: &[Plot] =
    &[Plot::SUBSCRIPTION, Plot::CANCELLATION, Plot::ORDER, Plot::REFUND, Plot::PAST_DUE];

pub(super) fn tell(teller: &mut Teller, story: &str) {
    let (options, total, customer) = (teller.options, teller.total(), teller.uuid("customer"));
    let recurring = !matches!(story, "order" | "refund");
    let product = options.price.clone().unwrap_or(teller.uuid("product"));
    let shared = json!({"currency": options.currency.to_lowercase(), "metadata": {}, "customer_id": customer,
        "customer": {"id": customer, "external_id": options.subject, "email": teller.email(), "name": "A Buyer"},
        "product_id": product, "product": {"id": product, "name": teller.product_name(), "is_recurring": recurring},
        "seats": (options.quantity != 1).then_some(options.quantity)});
    if !recurring {
        let fields = json!({"id": teller.uuid("order"), "status": "pending", "paid": false,
            "billing_reason": "purchase",
            "subscription_id": null, "subtotal_amount": total, "discount_amount": 0, "net_amount": total,
            "tax_amount": 0,
            "total_amount": total, "refunded_amount": 0, "refunded_tax_amount": 0});
        let order = with(&shared, fields);
        send(teller, 0, "order.created", &order);
        send(teller, 1, "order.paid", &with(&order, json!({"status": "paid", "paid": true})));
        if story == "refund" {
            let refunded = json!({"status": "refunded", "paid": true, "refunded_amount": total});
            send(teller, 9, "order.refunded", &with(&order, refunded));
        }
        return;
    }

    let fields = json!({"id": teller.uuid("subscription"), "status": "active", "amount": total,
        "recurring_interval": "month", "current_period_start": teller.date(0), "current_period_end": teller.renewal(),
        "started_at": teller.date(0), "cancel_at_period_end": false, "canceled_at": null, "ends_at": null,
        "ended_at": null});
    let subscription = with(&shared, fields);
    send(teller, 0, "subscription.created", &with(&subscription, json!({"status": "incomplete", "started_at": null})));
    send(teller, 1, "subscription.active", &subscription);
    if story == "past_due" {
        send(teller, 8, "subscription.past_due", &with(&subscription, json!({"status": "past_due"})));
    } else if story == "cancellation" {
        let at = teller.date(9);
        let ended = json!({"status": "canceled", "canceled_at": at, "ends_at": at, "ended_at": at});
        send(teller, 9, "subscription.revoked", &with(&subscription, ended));
    }
}

fn send(teller: &mut Teller, step: i64, kind: &str, object: &Value) {
    let data = with(object, json!({"created_at": teller.date(0), "modified_at": teller.date(step)}));
    let id = teller.uuid(&teller.event_label(kind, object));
    teller.send(id, kind, &json!({"type": kind, "timestamp": teller.date(step), "data": data}));
}
