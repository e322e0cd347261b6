//! Whether a payment is an order, what it bought, and its status.

use super::order::{Effect, Line, OrderState, Quote, Reversal, Stage};
use crate::catalog::{Product, Rules};
use crate::key::Key;
use crate::view::{Expectation, HoldReason, OrderStatus};

type Listing<'r> = Option<(&'r str, &'r Product)>;

pub(crate) struct OrderVerdict<'r> {
    pub status: OrderStatus,
    /// What is wrong with the money, whatever the status.
    pub reason: Option<HoldReason>,
    /// By catalog name, with the quantity bought.
    pub products: Vec<(&'r str, &'r Product, i64)>,
    pub refunded: i64,
    /// What was bought at what price, if nothing is wrong with the money.
    pub accepted: Option<Vec<Accepted>>,
}

stored! {
    /// A list price that was right when it was seen. Changing the catalog's prices then holds no earlier order.
    /// A later fact that shows another price or product is still checked afresh.
    struct Accepted {
        product: String,
        currency: String,
        line: Line,
    }
}

impl Accepted {
    fn covers(&self, product: &str, currency: &str, line: &Line) -> bool {
        let same_thing = self.product == product || (&self.line.sku, &self.line.ids) == (&line.sku, &line.ids);
        same_thing && (&*self.currency, self.line.price, self.line.units()) == (currency, line.price, line.units())
    }
}

impl Line {
    fn units(&self) -> i64 {
        self.quantity.unwrap_or(1)
    }
}

impl OrderState {
    /// The Session's quote, filled in from its PaymentIntent's metadata.
    pub fn quote(&self) -> Option<Quote> {
        let mut payments = self.payments();
        let mut quote = payments.next()?.quote.clone();
        let tagged = payments.next().and_then(|intent| intent.quote.lines.first());
        if let (Some(line), Some(tagged)) = (quote.lines.first_mut(), tagged) {
            line.sku = line.sku.take().or_else(|| tagged.sku.clone());
            line.quantity = line.quantity.or(tagged.quantity);
        }
        Some(quote)
    }

    /// `None` if it is no order.
    pub fn verdict<'r>(&self, key: &Key, rules: &'r Rules) -> Option<OrderVerdict<'r>> {
        let (expected, quote) = (self.expectation(), self.quote());
        if expected.is_none() && self.sales.value().is_none() && !self.is_tagged() {
            return None;
        }
        let listing = |line: &Line| {
            line.sku.as_ref().and_then(|sku| rules.named(sku)).or_else(|| rules.find(key.provider, &line.ids))
        };
        let was_sold = |name: &str| self.accepted.iter().any(|accepted| accepted.product == name);
        let one_time = |listing: Listing| listing.map(|(name, product)| product.is_one_time() || was_sold(name));
        let mut lines: Vec<_> = quote.iter().flat_map(|quote| &quote.lines).map(|line| (line, listing(line))).collect();
        let named = expected.and_then(|expected| expected.product.as_ref()).map(|name| rules.named(name));

        // Beside a subscription, only what the catalog sells once makes an order; anything else is a fee of it.
        let recurring = self.is_recurring() || lines.iter().any(|(_, listing)| one_time(*listing) == Some(false));
        if recurring {
            lines.retain(|(_, listing)| one_time(*listing) == Some(true));
        }
        if (recurring && lines.is_empty()) || named.and_then(one_time) == Some(false) {
            return None;
        }

        let currency = quote.as_ref().map(|quote| &quote.currency);
        let reason = currency.and_then(|currency| match expected {
            Some(expected) => self.against_expectation(expected, named, currency, &lines),
            None => self.against_catalog(currency, &lines),
        });
        let unlisted = Line::default();
        let bought: Vec<_> = match named {
            Some(Some((name, product))) => {
                let its = lines.iter().find(|(_, listing)| listing.is_none_or(|(listed, _)| listed == name));
                vec![(its.map_or(&unlisted, |(line, _)| line), (name, product))]
            }
            Some(None) => Vec::new(),
            // A seller can edit the metadata on its own account, and an expectation checks only the money.
            None if expected.is_some() && self.account().is_some() => Vec::new(),
            None => lines.iter().filter_map(|(line, listing)| Some((*line, (*listing)?))).collect(),
        };
        let accept = |currency: &String, line: &Line, name: &str| Accepted {
            product: name.into(),
            currency: currency.clone(),
            line: line.clone(),
        };
        let good = currency.filter(|_| reason.is_none());
        let accepted =
            good.map(|currency| bought.iter().map(|(line, (name, _))| accept(currency, line, name)).collect());
        let products = bought.iter().map(|(line, (name, product))| (*name, *product, line.units().max(1))).collect();
        let refunded = self.refunded();
        let status = self.status(refunded, reason.is_some() && !self.released);
        Some(OrderVerdict { status, reason, products, refunded, accepted })
    }

    fn against_expectation(
        &self,
        expected: &Expectation,
        named: Option<Listing>,
        currency: &str,
        lines: &[(&Line, Listing)],
    ) -> Option<HoldReason> {
        let price = lines.iter().map(|(line, _)| i128::from(line.price)).sum::<i128>();
        if self.account() != expected.account.as_ref() {
            Some(HoldReason::AccountMismatch)
        } else if named.is_some_and(|listing| listing.is_none()) {
            Some(HoldReason::UnknownProduct)
        } else if currency != expected.currency {
            Some(HoldReason::CurrencyMismatch)
        } else {
            (price != i128::from(expected.amount)).then_some(HoldReason::AmountMismatch)
        }
    }

    fn against_catalog(&self, currency: &str, lines: &[(&Line, Listing)]) -> Option<HoldReason> {
        if self.account().is_some() {
            return Some(HoldReason::AccountMismatch);
        }
        let fault = |(line, listing): &(&Line, Listing)| {
            let Some((name, product)) = listing else { return Some(HoldReason::UnknownProduct) };
            if self.accepted.iter().any(|accepted| accepted.covers(name, currency, line)) {
                return None;
            }
            let Some(prices) = product.prices.get(currency) else { return Some(HoldReason::CurrencyMismatch) };
            let quantity = line.units();
            let right = quantity > 0 && prices.iter().any(|price| price.checked_mul(quantity) == Some(line.price));
            (!right).then_some(HoldReason::AmountMismatch)
        };
        if lines.is_empty() { Some(HoldReason::UnknownProduct) } else { lines.iter().filter_map(fault).min() }
    }

    fn status(&self, refunded: i64, held: bool) -> OrderStatus {
        let amount = self.payments().next().map_or(0, |payment| payment.amount);
        match self.stage() {
            Stage::Pending => OrderStatus::Pending,
            Stage::Failed => OrderStatus::Failed,
            Stage::Refunded => OrderStatus::Refunded,
            Stage::Paid if refunded > 0 && refunded >= amount => OrderStatus::Refunded,
            Stage::Paid if self.is_disputed() => OrderStatus::Disputed,
            Stage::Paid if held => OrderStatus::Held,
            Stage::Paid => OrderStatus::Paid,
        }
    }

    pub fn with_effect(&self, effect: Effect) -> impl Iterator<Item = (&String, &Reversal)> {
        self.reversals.iter().filter(move |(_, reversal)| reversal.effect == effect)
    }

    fn is_disputed(&self) -> bool {
        let count = |effect| self.with_effect(effect).count();
        count(Effect::Dispute) > count(Effect::CounterDispute).saturating_sub(count(Effect::DisputeReversed))
    }

    /// Single refunds and running totals tell of the same money, and either may be missing: the larger counts.
    fn refunded(&self) -> i64 {
        let sum = |counts: &dyn Fn(&Reversal, Option<i64>) -> bool| {
            let refunds = self.with_effect(Effect::Refund);
            let counted = refunds.filter(|(id, refund)| counts(refund, self.failures.get(*id).copied()));
            counted.map(|(_, refund)| refund.amount).fold(0, i64::saturating_add)
        };
        let charged = self.charge.as_ref().map_or(0, |&(at, total, _)| {
            // A refund that failed in the charge's own second is in its total only if it was also made then.
            total - sum(&|refund, failed| refund.made <= at && failed.is_some_and(|t| t > at || refund.made == at))
        });
        let stated = self.payments().map(|payment| payment.refunded).max().unwrap_or(0);
        sum(&|_, failed| failed.is_none()).max(charged).max(stated)
    }
}
