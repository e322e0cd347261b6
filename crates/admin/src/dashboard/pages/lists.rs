//! Lists of subscriptions and orders.

use axum::response::Response;
use maud::{Markup, html};
use oncehook::ledger::{ListFilter, Order, OrderStatus, Subscription};

use super::purchase::{amount, deadline, subscription_badges};
use crate::dashboard::format::provider;
use crate::dashboard::layout;
use crate::dashboard::parts::{self, badge, heading, id, link, list, or_dash, pager, subject_link, table, text};
use crate::dashboard::visit::{PAGE_SIZE, Visit};
use crate::error::Result;

pub fn filter(visit: &Visit) -> ListFilter {
    ListFilter {
        status: visit.typed("status"),
        subject: visit.typed("subject"),
        account: visit.typed("account"),
        unowned: visit.get("unowned").is_some(),
        unmatched: visit.get("unmatched").is_some(),
        limit: Some(PAGE_SIZE),
        cursor: visit.typed("cursor"),
    }
}

pub fn checkbox(visit: &Visit, label: &str, name: &str) -> Markup {
    html! { label .check { input type="checkbox" name=(name) checked[visit.get(name).is_some()]; (label) } }
}

fn owner_filters(visit: &Visit) -> Markup {
    html! {
        (parts::input(visit, "Subject", "subject", ""))
        (parts::input(visit, "Account", "account", "acct_…"))
        (checkbox(visit, "Unowned", "unowned"))
    }
}

fn hint(story: &str) -> Markup {
    html! {
        "They appear as their events arrive. " code { "oncehook sync" }
        " imports earlier ones, and " code { "oncehook send stripe " (story) } " makes one up."
    }
}

/// The owner, or the way to give it one.
fn owner(visit: &Visit, subject: Option<&str>, url: &str) -> Markup {
    html! { (subject_link(visit, subject)) @if subject.is_none() { " " a href=(url) { "Link…" } } }
}

pub async fn subscriptions(visit: &Visit) -> Result<Response> {
    let page = visit.ledger().subscriptions(&filter(visit)).await?;
    let row = |subscription: &Subscription| {
        let url = visit.url("subscription", &[("provider", &subscription.provider), ("id", &subscription.id)]);
        [
            link(url.clone(), id(&subscription.id)),
            subscription_badges(subscription),
            owner(visit, subscription.subject.as_deref(), &url),
            text(provider(&subscription.provider)),
            list(&subscription.products),
            text(subscription.quantity),
            deadline(subscription),
        ]
    };
    let content = html! {
        (heading(None, "Subscriptions", html! {}))
        (parts::filters(visit, html! {
            (parts::input(visit, "Status", "status", "active"))
            (owner_filters(visit))
            (checkbox(visit, "Matching no product", "unmatched"))
        }))
        (table(
            ["Subscription", "Status", "Subject", "Provider", "Products", "#Seats", "#Access"],
            page.data.iter().map(row),
            parts::nothing(visit, "subscriptions", hint("subscription")),
        ))
        (pager(visit, page.next_cursor.as_deref()))
    };
    Ok(layout::page(visit, "Subscriptions", content))
}

pub async fn orders(visit: &Visit) -> Result<Response> {
    let page = visit.ledger().orders(&filter(visit)).await?;
    let row = |order: &Order| {
        let url = visit.url("order", &[("provider", &order.provider), ("id", &order.id)]);
        [
            link(url.clone(), id(&order.id)),
            html! {
                (badge(order.status.as_str())) @if order.status == OrderStatus::Held { " " a href=(url) { "Release…" } }
            },
            owner(visit, order.subject.as_deref(), &url),
            text(provider(&order.provider)),
            list(&order.products),
            or_dash(order.email.as_ref()),
            amount(order),
        ]
    };
    let content = html! {
        (heading(None, "Orders", html! {}))
        (parts::filters(visit, html! {
            (parts::select(visit, "Status", "status", ["paid", "held", "pending", "failed", "refunded", "disputed"]))
            (owner_filters(visit))
        }))
        (table(
            ["Order", "Status", "Subject", "Provider", "Products", "Email", "#Amount"],
            page.data.iter().map(row),
            parts::nothing(visit, "orders", hint("order")),
        ))
        (pager(visit, page.next_cursor.as_deref()))
    };
    Ok(layout::page(visit, "Orders", content))
}
