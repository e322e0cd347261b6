//! `[products.NAME]` and `[billing]`.

use std::collections::BTreeMap;

use anyhow::Result;
use oncehook::ledger::{Billing, Product, Rules};

use super::document::{Node, Table};

const KEYS: &[&str] = &["subject_keys", "access_while_past_due"];
const PRODUCT_KEYS: &[&str] = &["entitlements", "prices", "stripe", "lemonsqueezy", "paddle", "polar", "revenuecat"];

pub fn read(file: &Table<'_>) -> Result<Billing> {
    let mut billing = Billing::default();
    if let Some(table) = file.optional("billing", |node| node.table(KEYS))? {
        if table.get("subject_keys").is_some() {
            billing.subject_keys = table.texts("subject_keys")?;
        }
        billing.access_while_past_due = table.optional("access_while_past_due", Node::flag)?.unwrap_or_default();
    }
    let nodes = file.named("products")?;
    let products: Vec<_> =
        nodes.iter().map(|(name, node)| Ok((name.to_string(), product(node)?))).collect::<Result<_>>()?;
    let first = |count: usize| Billing { products: products[..count].iter().cloned().collect(), ..billing.clone() };
    let fault = |count: usize| Rules::new(&first(count), None).err();
    // A fault is shown at the product that first makes the catalog wrong.
    let sound = Vec::from_iter(1..=products.len()).partition_point(|&count| fault(count).is_none());
    match nodes.get(sound).and_then(|(_, node)| Some(node.error(fault(sound + 1)?))) {
        Some(error) => Err(error),
        None => Ok(first(products.len())),
    }
}

fn product(node: &Node<'_>) -> Result<Product> {
    let table = node.table(PRODUCT_KEYS)?;
    let amount = |text: &str| text.parse().map_err(|_| "expected a whole number of minor units: 19.99 is 1999".into());
    let mut prices = BTreeMap::new();
    for (currency, node) in table.named("prices")? {
        prices.insert(currency.to_owned(), node.list(|node| node.parse(amount))?);
    }
    Ok(Product {
        entitlements: table.texts("entitlements")?,
        prices,
        stripe: table.texts("stripe")?,
        lemonsqueezy: table.texts("lemonsqueezy")?,
        paddle: table.texts("paddle")?,
        polar: table.texts("polar")?,
        revenuecat: table.texts("revenuecat")?,
    })
}
