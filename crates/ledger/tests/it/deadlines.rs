//! A deadline is read however it is written, and one that cannot be read is never taken for none.

use jiff::Timestamp;
use oncehook_core::Mode::Live;
use oncehook_ledger::{Fact, Grant, read};
use serde_json::{Value, json};

use crate::ledger::*;
use crate::payloads::*;

/// Each provider's ways to give a deadline: in seconds, in milliseconds, and as a date.
fn ending(status: &str, seconds: Value, millis: Value, date: Value) -> Vec<Step> {
    let change = json!({"action": "cancel", "effective_at": date});
    let periods = json!({"data": [{"price": {"id": "pro"}, "current_period_end": seconds}]});
    let mut steps = vec![
        subscription("updated", 1, json!({"status": status, "cancel_at": seconds})),
        subscription("updated", 1, json!({"status": status, "cancel_at_period_end": true, "items": periods})),
        paddle("subscription.updated", 10, json!({"status": status, "scheduled_change": change})),
        polar("subscription.updated", 10, json!({"status": status, "ends_at": date})),
        polar(
            "subscription.updated",
            10,
            json!({"status": status, "cancel_at_period_end": true, "current_period_end": date}),
        ),
        store(
            if status == "active" { "CANCELLATION" } else { "EXPIRATION" },
            1,
            (0, 0),
            json!({"expiration_at_ms": millis}),
        ),
    ];
    let cancelled = json!({"status": "cancelled", "ends_at": date});
    steps.extend((status == "active").then(|| lemon("subscription_cancelled", "1", 1, "u", cancelled)));
    steps
}

fn until(step: &Step) -> Option<Timestamp> {
    Ledger::new().send(step).entitlements(Live, "u")["pro"].until
}

#[test]
fn a_time_may_have_a_fraction() {
    let end = time(RENEWAL) + jiff::SignedDuration::from_millis(500);
    let (seconds, millis) = (json!(unix(RENEWAL) as f64 + 0.5), json!(end.as_millisecond() as f64 + 0.25));
    for step in ending("active", seconds, millis, json!(end)) {
        assert_eq!(until(&step), Some(end));
    }
}

#[test]
fn an_unreadable_deadline_grants_nothing_and_keeps_nothing_granted() {
    for odd in [json!("soon"), json!(""), json!(true), json!({"at": 1})] {
        for (status, is_used) in [("active", false), ("canceled", true)] {
            for step in ending(status, odd.clone(), odd.clone(), odd.clone()) {
                let reading = read(&step.event(), &[]);
                assert!(reading.warning.unwrap().contains("is no time that can be read"));
                assert_eq!(!reading.facts.is_empty(), is_used, "{:?}", step.event().raw);
            }
        }
    }
    let grace = store("BILLING_ISSUE", 1, (0, RENEWAL), json!({"grace_period_expiration_at_ms": "soon"}));
    assert!(read(&grace.event(), &[]).warning.unwrap().contains("`grace_period_expiration_at_ms`"));
}

#[test]
fn the_end_of_time_is_a_deadline_like_any_other() {
    let far: Timestamp = "9000-01-01T00:00:00Z".parse().unwrap();
    let grant = |until: &str| serde_json::from_value::<Grant>(json!({"until": until}));
    for date in ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59.999-12:00", "+275760-09-13T00:00:00.000Z"] {
        let mut steps = ending("active", json!(u64::MAX), json!(1e300), json!(date));
        steps.push(Fact::grant(Live, "u", "pro", grant(date).unwrap()).into());
        assert!(steps.iter().all(|step| until(step) > Some(far)), "{date}");
    }
    for date in ["9999-12-32T00:00:00Z", "9999-12-31", "2023-02-29T00:00:00Z", "soon"] {
        assert!(grant(date).unwrap_err().to_string().contains("such as 2030-12-31T23:59:59Z"), "{date}");
    }
}
