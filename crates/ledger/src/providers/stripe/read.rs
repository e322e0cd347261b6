//! Reads Stripe's events and objects, in the shapes from before and after API version 2025-03-31.

use crate::fact::Change;
use crate::field::Field;
use crate::fold::connect::{AccountFact, AccountValue, PayoutValue, TransferValue};
use crate::fold::customer::CustomerFact;
use crate::fold::order::{Effect, Line, OrderFact, Payment, Quote, Reversal, Stage};
use crate::fold::subscription::{Access, SubscriptionFact, SubscriptionItem, Terms};
use crate::key::Kind;
use crate::marks::Marks;
use crate::read::{MAX_ITEMS, Read, Reader, need};
use crate::time::SECOND;
use crate::timeline::{Snapshot, rank};

/// The event types that the ledger needs, by how they begin, with the object that they hold.
const TYPES: [(&str, &str); 13] = [
    ("customer.subscription.", "subscription"),
    ("checkout.session.", "checkout.session"),
    ("payment_intent.", "payment_intent"),
    ("charge.dispute.", "dispute"),
    ("charge.refund.", "refund"),
    ("charge.", "charge"),
    ("refund.", "refund"),
    ("customer.created", "customer"),
    ("customer.updated", "customer"),
    ("customer.deleted", "customer"),
    ("account.updated", "account"),
    ("payout.", "payout"),
    ("transfer.", "transfer"),
];

/// An object, with what its event says about it.
#[derive(Clone, Copy, Default)]
struct Object<'a> {
    json: Field<'a>,
    previous: Field<'a>,
    /// The last part of the event's type, such as `created`.
    verb: &'a str,
}

pub(super) fn read(reader: &mut Reader, root: Field) -> Read {
    if let Some(at) = reader.fetched {
        reader.happened((at - at % SECOND) * 1000);
        reader.name_account(reader.account.map(Into::into));
        return read_fetched(reader, root);
    }
    if root.get("object").str() == "v2.core.event" {
        return read_thin(reader, root);
    }
    let (kind, data) = (root.get("type").str(), root.get("data"));
    let verb = kind.rsplit('.').next().unwrap_or_default();
    let object = Object { json: data.get("object"), previous: data.get("previous_attributes"), verb };
    let holds = TYPES.iter().find(|(start, _)| kind.starts_with(start)).map(|(_, holds)| *holds);
    let created = root.get("created").unix_seconds();
    if holds.is_none() && created.is_none() {
        return Ok(());
    }
    reader.happened(need(created, "created")? * 1000);
    reader.name_account(reader.account.map(Into::into));
    if let Some(holds) = holds {
        return read_object(reader, holds, object);
    }
    if let (Some(account), "account.application.authorized" | "account.application.deauthorized") =
        (reader.account, kind)
    {
        let fact = AccountFact::Authorization { at: reader.at(), revoked: verb == "deauthorized" };
        reader.say(Kind::Account, account, Change::Account(fact));
    } else {
        mention_related(reader, object.json);
        // A detached payment method names its customer only in `previous_attributes`.
        reader.mention(Kind::Customer, customer(object.previous));
    }
    Ok(())
}

fn read_fetched(reader: &mut Reader, json: Field) -> Read {
    read_object(reader, json.get("object").str(), Object { json, ..Object::default() })?;
    let expanded = ["payment_intent", "latest_charge", "subscription", "customer"].map(|field| json.get(field));
    let listed = json.get("charges").get("data").children();
    let whole = |inner: &Field| inner.is_object() && !inner.get("deleted").is_true();
    expanded.into_iter().chain(listed).filter(whole).try_for_each(|inner| read_fetched(reader, inner))
}

fn read_object(reader: &mut Reader, holds: &str, object: Object) -> Read {
    let json = object.json;
    let id = &need(json.get("id").id(), "data.object.id")?;
    match holds {
        "subscription" => subscription(reader, id, object),
        "checkout.session" => session(reader, id, object),
        "payment_intent" => intent(reader, id, object),
        "charge" | "refund" | "dispute" => reversal(reader, holds, id, json),
        "customer" => {
            let subject = reader.subject(json.get("metadata"));
            reader.say(Kind::Customer, id, Change::Customer(CustomerFact::Snapshot(chained(reader, object, subject))));
            Ok(())
        }
        "account" => account(reader, id, object),
        "payout" => payout(reader, id, json),
        "transfer" => transfer(reader, id, json),
        _ => Ok(()),
    }
}

/// A thin event holds no object: it can only ask for that to be fetched.
fn read_thin(reader: &mut Reader, root: Field) -> Read {
    reader.happened(need(root.get("created").date(), "created")? * 1000);
    let related = root.get("related_object");
    let Some(id) = related.get("id").id() else { return Ok(()) };
    let kind = match related.get("type").str() {
        "subscription" => Kind::Subscription,
        "checkout.session" | "payment_intent" => Kind::Order,
        "account" | "v2.core.account" => Kind::Account,
        "customer" => Kind::Customer,
        "payout" => Kind::Payout,
        "transfer" => Kind::Transfer,
        "charge" | "refund" | "dispute" => Kind::Other,
        _ => {
            reader.mention(Kind::Other, Some(id));
            return Ok(());
        }
    };
    let context = root.get("context").id().filter(|context| context.starts_with("acct_"));
    let account = reader.account.map(Into::into).or(context);
    reader.name_account(if kind == Kind::Account { Some(id.clone()) } else { account.clone() });
    reader.say(kind, &id, Change::Thin { at: reader.at(), account });
    Ok(())
}

/// Files an invoice, a charge and the like under its own id and those of the purchase and the customer that it names.
fn mention_related(reader: &mut Reader, json: Field) {
    reader.mention(Kind::Other, json.get("id").id());
    let subscription = json.get("parent").get("subscription_details").get("subscription");
    reader.mention(Kind::Subscription, json.get("subscription").or(subscription).reference());
    reader.mention(Kind::Order, json.get("payment_intent").or(json.get("payment").get("payment_intent")).reference());
    reader.mention(Kind::Customer, customer(json));
}

fn customer(json: Field) -> Option<String> {
    json.get("customer").reference().or_else(|| json.get("customer_account").reference())
}

fn chained<T: Default + PartialEq>(reader: &Reader, object: Object, value: T) -> Snapshot<T> {
    let rank = match object.verb {
        _ if reader.fetched.is_some() => rank::FETCHED,
        "created" => rank::CREATED,
        _ => 0,
    };
    let (marks, before) = (Marks::of(object.json.0), Marks::before(object.json.0, object.previous.0));
    Snapshot { rank, marks, before, ..reader.snapshot(value) }
}

fn subscription(reader: &mut Reader, id: &str, object: Object) -> Read {
    let json = object.json;
    let status = need(json.get("status").text(), "data.object.status")?;
    let list = json.get("items");
    let listed = || list.get("data").children().take(MAX_ITEMS);
    let item = |item: Field| {
        let price = item.get("price").or(item.get("plan"));
        let ids = [price.reference(), price.get("lookup_key").id(), price.get("product").reference()];
        SubscriptionItem {
            ids: ids.into_iter().flatten().collect(),
            quantity: item.get("quantity").quantity().unwrap_or(1),
        }
    };
    let period_end = |of: Field| of.get("current_period_end").unix_seconds();
    let period_end = period_end(json).or_else(|| listed().filter_map(period_end).min());
    let access = Access::of(&status);
    let mut until = reader.deadline(json.get("cancel_at"), Field::unix_seconds, access)?;
    if until.is_none() && json.get("cancel_at_period_end").is_true() {
        // Any period that can be read will do. Only if none can is one of them at fault.
        let stated = [json].into_iter().chain(listed()).map(|of| of.get("current_period_end")).reduce(Field::or);
        until = match period_end {
            None => reader.deadline(stated.unwrap_or_default(), Field::unix_seconds, access)?,
            known => known,
        };
    }
    let ended = matches!(status.as_str(), "canceled" | "incomplete_expired");
    let terms = Terms {
        access,
        status,
        until,
        renews: period_end.filter(|end| !ended && until.is_none_or(|until| until > *end)),
        items: listed().map(item).collect(),
        entitlements: Vec::new(),
        subject: reader.subject(json.get("metadata")),
        customer: customer(json),
        account: reader.account.map(Into::into),
        created: json.get("created").unix_seconds(),
        truncated: list.get("has_more").is_true(),
    };
    reader.subscription(id, Snapshot { tier: ended.into(), ..chained(reader, object, terms) });
    Ok(())
}

/// The parts that Sessions and PaymentIntents share. `price` is the list price, quoted in `quoted_in`.
fn payment(reader: &mut Reader, json: Field, stage: Stage, amount: i64, price: i64, quoted_in: Field) -> Payment {
    let metadata = json.get("metadata");
    let ids = json.get("payment_link").reference().into_iter().collect();
    let line = Line { sku: metadata.get("sku").id(), ids, quantity: metadata.get("quantity").quantity(), price };
    Payment {
        stage,
        amount,
        currency: json.get("currency").currency(),
        quote: Quote { currency: quoted_in.currency(), lines: vec![line] },
        subject: reader.subject(metadata).or_else(|| reader.subject_in(json.get("client_reference_id"))),
        customer: customer(json),
        account: reader.account.map(Into::into),
        created: json.get("created").unix_seconds(),
        ..Payment::default()
    }
}

fn session(reader: &mut Reader, id: &str, Object { json, verb, .. }: Object) -> Read {
    if json.get("mode").str() != "payment" {
        reader.order(id, OrderFact::Recurring);
        let subject =
            reader.subject(json.get("metadata")).or_else(|| reader.subject_in(json.get("client_reference_id")));
        match (json.get("subscription").reference(), subject) {
            (Some(subscription), Some(subject)) => {
                let fact = SubscriptionFact::CheckedOut(reader.checkout(subject));
                reader.say(Kind::Subscription, &subscription, Change::Subscription(fact));
            }
            (Some(subscription), None) => reader.mention(Kind::Subscription, Some(subscription)),
            (None, subject) => {
                // An abandoned checkout holds the buyer's email, so erasure has to know whose it was.
                if let Some(subject) = subject {
                    reader.order(id, OrderFact::CheckedOut(reader.checkout(subject)));
                }
                reader.mention(Kind::Customer, customer(json));
            }
        }
        return Ok(());
    }
    let stage = match (verb, json.get("status").str(), json.get("payment_status").str()) {
        ("expired" | "async_payment_failed", ..) | (_, "expired", _) => Stage::Failed,
        ("", "open", _) => Stage::Pending,
        (.., "paid" | "no_payment_required") => Stage::Paid,
        _ => Stage::Pending,
    };
    // Adaptive Pricing used to show the buyer's currency, with the merchant's price on the side.
    let converted = json.get("currency_conversion");
    let price = need(converted.get("amount_subtotal").or(json.get("amount_subtotal")).amount(), "amount_subtotal")?;
    let amount = need(json.get("amount_total").amount(), "amount_total")?;
    let payment =
        payment(reader, json, stage, amount, price, converted.get("source_currency").or(json.get("currency")));
    let intent = json.get("payment_intent").reference().filter(|intent| intent != id);
    if let Some(intent) = &intent {
        reader.order(id, OrderFact::PaidBy(intent.clone()));
    }
    let order = intent.as_deref().unwrap_or(id);
    // The stage is the tier, so a later snapshot cannot undo it: a fetch shows a failed payment as merely unpaid.
    reader.order(order, OrderFact::Sale(Box::new(Snapshot { tier: stage as u8, ..reader.snapshot(payment) })));
    reader.email(order, json.get("customer_details").get("email").or(json.get("customer_email")), true);
    Ok(())
}

fn intent(reader: &mut Reader, id: &str, Object { json, verb, .. }: Object) -> Read {
    let error = json.get("last_payment_error");
    let declined = error.get("payment_method").get("type").str() == "card";
    let stage = match json.get("status").str() {
        "succeeded" => Stage::Paid,
        "canceled" => Stage::Failed,
        // The buyer sees a card's decline at once and can try another.
        "requires_payment_method" if (verb == "payment_failed" || error.is_object()) && !declined => Stage::Failed,
        _ => Stage::Pending,
    };
    let field = if stage == Stage::Paid { "amount_received" } else { "amount" };
    let amount = need(json.get(field).amount(), field)?;
    let payment = payment(reader, json, stage, amount, amount, json.get("currency"));
    let snapshot = Snapshot { tier: (stage == Stage::Paid).into(), rank: stage as i8, ..reader.snapshot(payment) };
    reader.order(id, OrderFact::Intent(Box::new(snapshot)));
    reader.email(id, json.get("receipt_email"), false);
    reader.mention(Kind::Customer, customer(json));
    reader.name_account(json.get("transfer_data").get("destination").or(json.get("on_behalf_of")).reference());
    Ok(())
}

/// A charge, a refund or a dispute, which all tell of money going back on a PaymentIntent.
fn reversal(reader: &mut Reader, holds: &str, id: &str, json: Field) -> Read {
    mention_related(reader, json);
    if reader.fetched.is_some() {
        reader.say(Kind::Other, id, Change::Fetched);
    }
    let Some(order) = &json.get("payment_intent").reference() else { return Ok(()) };
    let (at, failed) = (reader.at(), matches!(json.get("status").str(), "failed" | "canceled"));
    match holds {
        "dispute" => reader.dispute(order, json)?,
        "charge" if failed => {}
        "charge" => {
            let refunded = need(json.get("amount_refunded").amount(), "amount_refunded")?;
            reader.order(order, OrderFact::Charge { at, refunded, event: reader.event() });
        }
        _ => {
            let amount = need(json.get("amount").amount(), "amount")?;
            let made = json.get("created").unix_seconds().unwrap_or(at);
            reader.reversal(order, id.into(), Reversal { effect: Effect::Refund, amount, made, ..Reversal::default() });
            if failed {
                reader.order(order, OrderFact::RefundFailed(id.into(), at));
            }
        }
    }
    Ok(())
}

fn account(reader: &mut Reader, id: &str, object: Object) -> Read {
    let json = object.json;
    let due = json.get("requirements").get("currently_due").children().take(MAX_ITEMS);
    let value = AccountValue {
        charges_enabled: json.get("charges_enabled").is_true(),
        payouts_enabled: json.get("payouts_enabled").is_true(),
        details_submitted: json.get("details_submitted").is_true(),
        requirements_due: due.filter_map(Field::text).collect(),
        subject: reader.subject(json.get("metadata")),
    };
    let created = json.get("created").unix_seconds().unwrap_or(reader.at());
    for fact in [AccountFact::Snapshot(chained(reader, object, value)), AccountFact::Existed(created)] {
        reader.say(Kind::Account, id, Change::Account(fact));
    }
    Ok(())
}

fn payout(reader: &mut Reader, id: &str, json: Field) -> Read {
    let status = need(json.get("status").text(), "status")?;
    let rank = match status.as_str() {
        "in_transit" => 1,
        "paid" => 2,
        "failed" | "canceled" => rank::ENDED,
        _ => 0,
    };
    let value = PayoutValue {
        status,
        amount: need(json.get("amount").integer(), "amount")?,
        currency: json.get("currency").currency(),
        failure: json.get("failure_code").or(json.get("failure_message")).text(),
        account: reader.account.map(Into::into),
        created: json.get("created").unix_seconds(),
    };
    reader.say(Kind::Payout, id, Change::Payout(Snapshot { rank, ..reader.snapshot(value) }));
    Ok(())
}

fn transfer(reader: &mut Reader, id: &str, json: Field) -> Read {
    let value = TransferValue {
        reversed: json.get("amount_reversed").amount().unwrap_or(0),
        amount: need(json.get("amount").amount(), "amount")?,
        currency: json.get("currency").currency(),
        account: json.get("destination").reference(),
        created: json.get("created").unix_seconds(),
    };
    reader.name_account(value.account.clone());
    reader.say(Kind::Transfer, id, Change::Transfer(reader.snapshot(value)));
    Ok(())
}
