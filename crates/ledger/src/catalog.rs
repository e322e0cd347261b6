//! The products that the app sells, and the rules that follow from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::key::{LEMON_SQUEEZY, MAX_NAME, PADDLE, POLAR, REVENUECAT, STRIPE, is_id, is_name};

/// One thing that the app sells. It is a one-time product if it has `prices`, and a subscription product otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Product {
    /// What its buyer holds.
    pub entitlements: Vec<String>,
    /// The list prices of one unit, in minor units, by currency.
    #[serde(deserialize_with = "prices")]
    pub prices: BTreeMap<String, Vec<i64>>,
    /// Stripe price ids, product ids, lookup keys or payment links.
    #[serde(deserialize_with = "ids")]
    pub stripe: Vec<String>,
    /// Lemon Squeezy variant ids.
    #[serde(deserialize_with = "ids")]
    pub lemonsqueezy: Vec<String>,
    /// Paddle price or product ids.
    #[serde(deserialize_with = "ids")]
    pub paddle: Vec<String>,
    /// Polar product ids.
    #[serde(deserialize_with = "ids")]
    pub polar: Vec<String>,
    /// RevenueCat product ids.
    #[serde(deserialize_with = "ids")]
    pub revenuecat: Vec<String>,
}

impl Product {
    /// Each provider's name, with the ids listed for it.
    pub fn ids(&self) -> [(&'static str, &[String]); 5] {
        [
            (STRIPE, &self.stripe),
            (LEMON_SQUEEZY, &self.lemonsqueezy),
            (PADDLE, &self.paddle),
            (POLAR, &self.polar),
            (REVENUECAT, &self.revenuecat),
        ]
    }

    pub(crate) fn is_one_time(&self) -> bool {
        !self.prices.is_empty()
    }
}

fn ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an id, as text or a whole number")]
    enum Id {
        Text(String),
        Number(u64),
    }
    let text = |id| match id {
        Id::Text(text) => text,
        Id::Number(number) => number.to_string(),
    };
    Ok(Vec::<Id>::deserialize(deserializer)?.into_iter().map(text).collect())
}

fn prices<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Vec<i64>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a price in minor units, such as 19900 for $199, or a list of them")]
    enum Prices {
        One(i64),
        Many(Vec<i64>),
    }
    let listed = |(currency, prices)| match prices {
        Prices::One(price) => (currency, vec![price]),
        Prices::Many(prices) => (currency, prices),
    };
    Ok(BTreeMap::<String, Prices>::deserialize(deserializer)?.into_iter().map(listed).collect())
}

/// The app's billing settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    /// The catalog, by the app's own product names.
    pub products: BTreeMap<String, Product>,
    /// The metadata keys that name a purchase's owner, in order of preference.
    pub subject_keys: Vec<String>,
    /// Whether a `past_due` subscription gives access.
    pub access_while_past_due: bool,
}

impl Default for Billing {
    fn default() -> Self {
        Self { products: BTreeMap::new(), subject_keys: vec!["subject".into()], access_while_past_due: false }
    }
}

/// What is wrong with a catalog.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum CatalogError {
    #[error("the {provider} id {id:?} is listed under both {first:?} and {second:?}: keep it under one product")]
    SharedId { provider: &'static str, id: String, first: String, second: String },
    #[error("product {product:?} lists {id:?}, which cannot be a {provider} id: copy the id without spaces")]
    BadId { product: String, provider: &'static str, id: String },
    #[error("{name:?} cannot name a product or an entitlement: use 1 to {MAX_NAME} bytes and no control characters")]
    BadName { name: String },
    #[error("product {product:?} has prices in {currency:?}: use a three-letter currency code, such as usd")]
    BadCurrency { product: String, currency: String },
    #[error("product {product:?} needs at least one price in {currency:?}, and none below zero")]
    BadPrice { product: String, currency: String },
}

/// The settings as the ledger applies them: today's catalog, and what earlier ones listed that it does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    products: BTreeMap<String, Product>,
    /// Product names by provider and id.
    names: BTreeMap<String, BTreeMap<String, String>>,
    pub(crate) access_while_past_due: bool,
}

impl Rules {
    /// Checks the settings. An id or a product that only `earlier` lists is kept, so nobody on it is locked out.
    pub fn new(billing: &Billing, earlier: Option<&Rules>) -> Result<Self, CatalogError> {
        let mut rules = earlier.cloned().unwrap_or_default();
        rules.access_while_past_due = billing.access_while_past_due;
        let mut listed = BTreeMap::new();
        for (name, product) in &billing.products {
            rules.products.insert(name.clone(), normalized(name, product)?);
            for (provider, id) in product.ids().into_iter().flat_map(|(p, ids)| ids.iter().map(move |id| (p, id))) {
                if !is_id(id) || id.trim() != id {
                    return Err(CatalogError::BadId { product: name.clone(), provider, id: id.clone() });
                }
                if let Some(first) = listed.insert((provider, id), name).filter(|first| *first != name) {
                    let (id, first, second) = (id.clone(), first.clone(), name.clone());
                    return Err(CatalogError::SharedId { provider, id, first, second });
                }
                rules.names.entry(provider.into()).or_default().insert(id.clone(), name.clone());
            }
        }
        Ok(rules)
    }

    /// Every product by name, remembered ones included.
    pub fn products(&self) -> &BTreeMap<String, Product> {
        &self.products
    }

    pub(crate) fn named(&self, name: &str) -> Option<(&str, &Product)> {
        self.products.get_key_value(name).map(|(name, product)| (name.as_str(), product))
    }

    /// The product of the first of these ids that has one.
    pub(crate) fn find(&self, provider: &str, ids: &[String]) -> Option<(&str, &Product)> {
        let names = self.names.get(provider)?;
        self.named(ids.iter().find_map(|id| names.get(id))?)
    }
}

pub(crate) fn is_currency(code: &str) -> bool {
    code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_alphabetic())
}

fn normalized(name: &String, listed: &Product) -> Result<Product, CatalogError> {
    if let Some(name) = listed.entitlements.iter().chain([name]).find(|name| !is_name(name)) {
        return Err(CatalogError::BadName { name: name.clone() });
    }
    let mut product = Product { prices: BTreeMap::new(), ..listed.clone() };
    product.entitlements.sort();
    product.entitlements.dedup();
    for (currency, prices) in &listed.prices {
        if !is_currency(currency) {
            return Err(CatalogError::BadCurrency { product: name.clone(), currency: currency.clone() });
        }
        if prices.iter().min().is_none_or(|least| *least < 0) {
            return Err(CatalogError::BadPrice { product: name.clone(), currency: currency.clone() });
        }
        product.prices.entry(currency.to_ascii_lowercase()).or_default().extend(prices);
    }
    Ok(product)
}
