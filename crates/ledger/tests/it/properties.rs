//! What must hold for any history, however it is delivered.
//!
//! `LEDGER_SEEDS=0..100000` chooses the seeds to try. A failure prints the one to repeat.

use std::collections::BTreeMap;
use std::{env, panic};

use oncehook_core::Mode;
use oncehook_ledger::{Entitlement, Kind, NoticeBody, NoticeData, OrderStatus};
use serde_json::{Value, json};

use crate::histories::{Dice, History, SUBJECTS};
use crate::ledger::*;
use crate::payloads::*;

fn for_each_seed(check: fn(&mut Dice)) {
    let seeds = env::var("LEDGER_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("LEDGER_SEEDS must look like 0..200");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let outcome = panic::catch_unwind(|| check(&mut Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))));
        assert!(outcome.is_ok(), "repeat with LEDGER_SEEDS={seed}..{}", seed + 1);
    }
}

/// Shuffled, partly repeated, and in batches of random sizes.
fn deliver(steps: &[Step], dice: &mut Dice) -> Ledger {
    let mut queue = Vec::new();
    for step in steps {
        for _ in 0..if dice.one_in(4) { 2 } else { 1 } {
            queue.insert(dice.below(queue.len() + 1), step.clone());
        }
    }
    let (mut ledger, largest) = (Ledger::new(), 1 + dice.below(8));
    while !queue.is_empty() {
        let batch = queue.split_off(queue.len().saturating_sub(1 + dice.below(largest)));
        ledger.batch(&batch);
    }
    ledger.wait_until(NOW + 60);
    ledger
}

#[test]
fn the_ledger_ends_as_the_history_did() {
    for_each_seed(|dice| {
        let history = History::new(dice);
        let mut ledger = deliver(&history.steps, dice);
        for (provider, kind, id, end) in &history.objects {
            assert_has(ledger.view(provider, *kind, id), end.clone());
        }
        for (mode, subject) in SUBJECTS.into_iter().flat_map(|subject| [(Mode::Live, subject), (Mode::Test, subject)]) {
            let held = history.seats.get(&(mode, subject)).into_iter().flatten().map(|(name, seats)| {
                let deadlines: Option<Vec<_>> = seats.iter().map(|(_, until)| *until).collect();
                let until = deadlines.and_then(|deadlines| deadlines.into_iter().max()).map(time);
                (name.to_string(), Entitlement { until, quantity: seats.iter().map(|(count, _)| count).sum() })
            });
            assert_eq!(ledger.entitlements(mode, subject), held.collect(), "{subject} in {mode:?}");
        }
        check_notices(&ledger);

        // What a rebuild does: every event is read again, and every row folded again.
        ledger.told();
        assert_eq!(ledger.refold(), 0);
        assert_eq!(ledger.apply(history.steps.iter().flat_map(|step| ledger.facts(step)).collect(), Vec::new()), 0);
        assert_eq!(ledger.told(), [""; 0]);
    });
}

#[test]
fn even_an_incomplete_history_gives_one_ledger_in_every_order() {
    for_each_seed(|dice| {
        let mut steps = History::new(dice).steps;
        steps.retain(|_| !dice.one_in(4));
        let (first, second) = (deliver(&steps, dice), deliver(&steps, dice));
        assert_eq!(first.listing(), second.listing());
        check_notices(&first);
    });
}

/// Sequences rise, an order is fulfilled once, and each stream's last notice agrees with the ledger.
fn check_notices(ledger: &Ledger) {
    let mut streams = BTreeMap::<_, Vec<NoticeBody>>::new();
    for notice in &ledger.notices {
        streams.entry((notice.mode, &notice.stream)).or_default().push(serde_json::from_str(&notice.body).unwrap());
    }
    let (mut held, mut orders) = (0, 0);
    for ((mode, _), notices) in streams {
        assert!(notices.is_sorted_by(|a, b| a.sequence < b.sequence));
        match &notices.last().unwrap().data {
            NoticeData::Entitlement(last) => {
                let now = ledger.holds_in(mode, &last.subject)[&last.entitlement].as_i64();
                assert_eq!(now.unwrap_or(0), last.quantity);
                held += usize::from(last.quantity > 0);
            }
            NoticeData::Order(last) => {
                let now = ledger.view(oncehook_ledger::provider(&last.provider).unwrap(), Kind::Order, &last.id);
                assert_has(now, json!({"status": last.status}));
                let is_paid =
                    |n: &&NoticeBody| matches!(&n.data, NoticeData::Order(o) if o.status == OrderStatus::Paid);
                let fulfilled: Vec<_> = notices.iter().filter(|notice| notice.kind == "order.paid").collect();
                assert_eq!(fulfilled, Vec::from_iter(notices.iter().find(is_paid)));
                orders += 1;
            }
            other => panic!("no history here calls for {other:?}"),
        }
    }
    let subjects = ledger.rows.keys().filter(|key| key.kind == Kind::Subject);
    assert_eq!(held, subjects.map(|key| ledger.entitlements(key.mode, &key.id).len()).sum::<usize>());
    let settled = |status: &Option<String>| status.as_ref().is_some_and(|status| status != "pending");
    assert_eq!(orders, ledger.rows.values().filter(|row| row.key.kind == Kind::Order && settled(&row.status)).count());
}

#[test]
fn an_overfull_second_is_ambiguous_and_the_same_in_every_order() {
    let seats = |count| json!({"items": items(&[("pro", count)])});
    let steps: Vec<_> = (1..20).map(|count| changed(5, seats(count + 1), seats(count))).collect();
    let (first, second) = (deliver(&steps, &mut Dice(1)), deliver(&steps, &mut Dice(2)));
    assert_eq!(first.listing(), second.listing());
    assert_has(first.view("stripe", Kind::Subscription, "sub"), json!({"ambiguous": true}));
}

#[test]
fn states_stay_small_however_long_the_history() {
    let mut ledger = Ledger::new();
    for first in (0..5000).step_by(100) {
        let steps = (first..first + 100).flat_map(|at| {
            let ending = json!({"cancel_at": unix(RENEWAL + at), "latest_invoice": at});
            let order = paid(json!({"id": format!("cs{at}"), "payment_intent": Value::Null}));
            [
                changed(at / 2, ending, json!({"latest_invoice": at - 1})),
                store("RENEWAL", at, (at, RENEWAL), json!({})),
                order,
            ]
        });
        ledger.batch(&steps.collect::<Vec<_>>());
    }
    assert_eq!(ledger.holds("u"), json!({"lifetime": 5000, "pro": 2}));
    assert_has(ledger.view("stripe", Kind::Subscription, "sub"), json!({"until": time(RENEWAL + 4999)}));
    let largest = ledger.rows.values().map(|row| row.state.len()).max().unwrap();
    assert!(largest < 4096, "{largest} bytes");
}
