//! The made-up catalog and secrets that `init` and `demo` start from.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// A random secret that every billing provider's scheme takes, and Standard Webhooks too.
pub fn secret() -> Result<String> {
    let mut key = [0; 24];
    getrandom::fill(&mut key)?;
    Ok(format!("whsec_{}", STANDARD.encode(key)))
}

/// Each billing provider, what a catalog lists for it, and made-up ids for `pro` and `lifetime`.
pub const IDS: [(&str, &str, [&str; 2]); 5] = [
    ("stripe", "price id, product id, lookup key or payment link", ["price_pro", "plink_lifetime"]),
    ("lemonsqueezy", "variant id", ["1001", "1002"]),
    ("revenuecat", "product id", ["com.example.pro", "com.example.lifetime"]),
    ("paddle", "price or product id", ["pri_pro", "pri_lifetime"]),
    ("polar", "product id", ["polar_pro", "polar_lifetime"]),
];
pub const LIFETIME_PRICE: i64 = 19_900;

/// The subscription `pro` and the one-time purchase `lifetime`, sold through these providers.
pub fn products(providers: &[&str]) -> String {
    let (mut pro, mut lifetime) = (String::new(), String::new());
    for (provider, meaning, [pro_id, lifetime_id]) in IDS.iter().filter(|row| providers.contains(&row.0)) {
        pro += &format!("{:38}# {meaning}\n", format!("{provider} = [\"{pro_id}\"]"));
        lifetime += &format!("{provider} = [\"{lifetime_id}\"]\n");
    }
    format!(
        r#"[products.pro]                        # a subscription
entitlements = ["pro"]
{pro}
[products.lifetime]                   # a one-time purchase: it has prices
entitlements = ["pro"]
prices = {{ usd = {LIFETIME_PRICE} }}              # minor units; an order at any other price is held
{lifetime}"#
    )
}

/// Whether a built-in story is about a one-time purchase.
pub fn is_one_time(story: &str) -> bool {
    matches!(story, "order" | "refund" | "dispute")
}
