//! Made-up webhooks in Paddle's shape.

use serde_json::{Value, json};

use crate::stories::{Plot, Teller, with};

pub(super) const STORIES: &[Plot] =
    &[Plot::SUBSCRIPTION, Plot::CANCELLATION, Plot::ORDER, Plot::REFUND, Plot::DISPUTE, Plot::PAST_DUE];

pub(super) fn tell(teller: &mut Teller, story: &str) {
    let (options, total, currency) =
        (teller.options, teller.total().to_string(), teller.options.currency.to_uppercase());
    let recurring = !matches!(story, "order" | "refund" | "dispute");
    let cycle = recurring.then(|| json!({"interval": "month", "frequency": 1}));
    let price_id = options.price.clone().unwrap_or(teller.id("pri"));
    let price = json!({"id": price_id, "product_id": teller.id("pro"), "name": teller.product_name(),
        "status": "active",
        "billing_cycle": cycle, "tax_mode": "account_setting", "unit_price_overrides": [],
        "unit_price": {"amount": options.amount.to_string(), "currency_code": currency}});
    let shared = json!({"customer_id": teller.id("ctm"), "currency_code": currency, "collection_mode": "automatic",
        "custom_data": options.subject.is_some().then(|| teller.metadata()),
        "items": [{"price": price, "quantity": options.quantity}]});

    let totals = json!({"subtotal": total, "discount": "0", "tax": "0", "total": total});
    let line = json!({"id": teller.id("txnitm"), "price_id": price_id, "quantity": options.quantity, "tax_rate": "0",
        "totals": totals});
    let id = teller.id(if recurring { "txn_s" } else { "txn" });
    let fields = json!({"id": id, "status": "paid", "origin": "web", "subscription_id": null,
        "billed_at": teller.date(0),
        "details": {"line_items": [line], "totals": with(&totals, json!({"grand_total": total,
        "currency_code": currency}))}});
    let transaction = with(&shared, fields);
    send(teller, 0, "transaction.paid", &transaction);
    let fields = json!({"id": teller.id("sub"), "status": "active", "billing_cycle": cycle, "scheduled_change": null,
        "started_at": teller.date(0), "next_billed_at": teller.renewal(), "canceled_at": null,
        "current_billing_period": {"starts_at": teller.date(0), "ends_at": teller.renewal()}});
    let subscription = with(&shared, fields);
    if recurring {
        send(teller, 1, "subscription.created", &subscription);
        send(teller, 1, "subscription.activated", &subscription);
    }
    let completed = json!({"status": "completed", "subscription_id": recurring.then(|| teller.id("sub"))});
    send(teller, 2, "transaction.completed", &with(&transaction, completed));

    let adjustment = json!({"id": teller.id("adj"), "action": "refund", "status": "approved", "transaction_id": id,
        "subscription_id": null, "customer_id": teller.id("ctm"), "currency_code": currency, "totals": totals});
    match story {
        "past_due" => send(teller, 8, "subscription.past_due", &with(&subscription, json!({"status": "past_due"}))),
        "cancellation" => {
            let ended = json!({"status": "canceled", "canceled_at": teller.date(9), "next_billed_at": null,
                "current_billing_period": null});
            send(teller, 9, "subscription.canceled", &with(&subscription, ended));
        }
        "refund" => {
            send(teller, 8, "adjustment.created", &with(&adjustment, json!({"status": "pending_approval"})));
            send(teller, 9, "adjustment.updated", &adjustment);
        }
        "dispute" => {
            let chargeback = with(&adjustment, json!({"id": teller.id("adj_c"), "action": "chargeback"}));
            send(teller, 9, "adjustment.created", &chargeback);
        }
        _ => {}
    }
}

fn send(teller: &mut Teller, step: i64, kind: &str, entity: &Value) {
    let hex = teller.hex(&teller.event_label(kind, entity));
    let id = format!("evt_{}", &hex[..26]);
    let data = with(entity, json!({"created_at": teller.date(0), "updated_at": teller.date(step)}));
    let event = json!({"event_id": id, "event_type": kind, "occurred_at": teller.date(step),
        "notification_id": format!("ntf_{}", &hex[6..]), "data": data});
    teller.send(id, kind, &event);
}
