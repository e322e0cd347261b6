//! Single paths through the claim protocol. Interleavings are in `simulation`, and real stores in the `oncehook` crate.

use std::time::Duration;

use oncehook_core::{
    Reply,
    claim::{Answer, Call, Claim, MemoryStore, Protocol, Step, Store, Upstash, UpstashError},
};
use serde_json::json;

use crate::receive;

fn claim(protocol: &Protocol, id: usize) -> Claim {
    protocol.claim(&receive("stripe", format!(r#"{{"id": "evt_{id}"}}"#)), id as u64)
}

fn upstash() -> Store {
    Store::Upstash(Upstash::new("https://db.example/", "hunter2").unwrap())
}

/// Handles one copy on the memory store, and gives the reply.
fn handle(protocol: &Protocol, id: usize, now_ms: u64) -> Reply {
    let mut claim = claim(protocol, id);
    let mut step = claim.next(Answer::Ready, now_ms);
    if matches!(step, Step::Handle { .. }) {
        step = claim.next(Answer::Handled { succeeded: true }, now_ms);
    }
    let Step::Reply { reply, .. } = step else { panic!("{step:?}") };
    reply
}

#[test]
fn a_full_memory_store_refuses_until_ids_expire() {
    let protocol = Protocol::new(Store::Memory(MemoryStore::with_limit(2))).with_ttl(Duration::from_secs(100));
    assert_eq!(handle(&protocol, 1, 0), Reply::accepted("evt_1"));
    assert_eq!(handle(&protocol, 2, 50_000), Reply::accepted("evt_2"));
    assert_eq!(handle(&protocol, 3, 99_999), Reply::unavailable());
    assert_eq!(handle(&protocol, 1, 99_999), Reply::duplicate("evt_1"));
    assert_eq!(handle(&protocol, 3, 100_000), Reply::accepted("evt_3"));
    assert_eq!(handle(&protocol, 2, 100_000), Reply::duplicate("evt_2"));
}

/// Runs a claim on a store that answers by `store`, or else never. Gives the reply, its warning and the time taken.
fn run(store: Store, mut answer_to: impl FnMut(&Call) -> Option<Answer>) -> (Reply, String, u64) {
    let (mut claim, mut answer, mut now_ms) = (claim(&Protocol::new(store), 1), Answer::Ready, 0);
    loop {
        answer = match claim.next(answer, now_ms) {
            Step::Call { call, timeout_ms } => answer_to(&call).unwrap_or_else(|| {
                now_ms += timeout_ms;
                Answer::Failed { cause: "timed out".into() }
            }),
            Step::Sleep { ms } => {
                now_ms += ms;
                Answer::Ready
            }
            Step::Handle { .. } => Answer::Handled { succeeded: true },
            Step::Reply { reply, warning } => return (reply, warning.unwrap_or_default(), now_ms),
        };
    }
}

#[test]
fn a_store_that_falls_silent_is_answered_503_within_four_seconds() {
    for (store, held) in [(Store::Redis, Answer::Integer { value: 2 }), (Store::Custom, Answer::Flag { value: false })]
    {
        for answers in 0..12 {
            let mut left = 0..answers;
            let (reply, warning, took_ms) = run(store.clone(), |_| left.next().map(|_| held.clone()));
            assert_eq!(reply, Reply::unavailable());
            assert!(took_ms < 4000 && warning.contains("timed out"), "{took_ms} ms, {warning}");
        }
        let (reply, _, took_ms) = run(store, |_| Some(held.clone()));
        assert_eq!((reply, took_ms), (Reply::busy(), 3000));
    }
}

#[test]
fn a_success_that_cannot_be_recorded_is_still_a_success() {
    let mut answers = [Answer::Integer { value: 1 }].into_iter();
    let (reply, warning, _) = run(Store::Redis, |_| answers.next());
    assert_eq!(reply, Reply::accepted("evt_1"));
    assert!(warning.contains("may run it again"), "{warning}");
}

#[test]
fn renewal_stops_after_fifteen_minutes() {
    let mut claim = claim(&Protocol::new(Store::Memory(MemoryStore::default())), 1);
    let mut now_ms = 0;
    while let Step::Handle { renew_in_ms: Some(ms) } = claim.next(Answer::Ready, now_ms) {
        now_ms += ms;
    }
    assert_eq!(now_ms, 15 * 60 * 1000);
}

#[test]
fn upstash_failures_fail_closed_and_say_why() {
    for (status, body, why) in [
        (401, r#"{"error": "WRONGPASS"}"#, "refused the token"),
        (400, r#"{"error": "ERR max requests limit exceeded for hunter2"}"#, "max requests limit"),
        (502, "<html>", "not Upstash's"),
        (200, r#"{"result": null}"#, "not Upstash's"),
        (200, r#"{"result": 9}"#, "unexpected"),
    ] {
        let (reply, warning, _) = run(upstash(), |_| Some(Answer::Http { status, body: body.into() }));
        assert_eq!(reply, Reply::unavailable());
        assert!(warning.contains(why) && !warning.contains("hunter2"), "{warning}");
    }
}

#[test]
fn upstash_reads_either_pair_of_variables() {
    let request = |variables: &[(&str, &str)]| {
        let upstash = Upstash::from_env(|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.into()))?;
        let step = claim(&Protocol::new(Store::Upstash(upstash)), 1).next(Answer::Ready, 0);
        assert!(!format!("{step:?}").contains("Bearer"));
        let Step::Call { call: Call::Http(request), .. } = step else { panic!("{step:?}") };
        Ok(format!("{} {}", request.url, request.authorization))
    };
    let own = [("UPSTASH_REDIS_REST_URL", "https://a.example/\r"), ("UPSTASH_REDIS_REST_TOKEN", "a")];
    let vercel = [("KV_REST_API_URL", "https://b.example"), ("KV_REST_API_TOKEN", "b")];
    assert_eq!(request(&[own, vercel].concat()).unwrap(), "https://a.example Bearer a");
    assert_eq!(request(&[(own[0].0, ""), vercel[0], vercel[1]]).unwrap(), "https://b.example Bearer b");
    assert_eq!(request(&own[..1]), Err(UpstashError::Unset(own[1].0, vercel[1].0)));
    assert_eq!(request(&[(own[0].0, "rediss://a.example"), own[1]]), Err(UpstashError::Url));
    assert_eq!(request(&[own[0], (own[1].0, "\"a\"")]), Err(UpstashError::Token));
}

#[test]
fn a_javascript_host_can_drive_a_claim() {
    let mut claim = claim(&Protocol::new(Store::Custom), 1);
    let mut next = |answer| json!(claim.next(serde_json::from_value(answer).unwrap(), 0));
    assert_eq!(
        next(json!({"type": "ready"})),
        json!({"type": "call", "call": {"type": "has", "key": "oncehook:done:stripe:evt_1"}, "timeoutMs": 3500})
    );
    assert_eq!(
        next(json!({"type": "flag", "value": false}))["call"],
        json!({"type": "add", "key": "oncehook:lock:0:stripe:evt_1", "ttlMs": 60_000})
    );
    let body = Reply::unavailable().body;
    assert_eq!(
        next(json!({"type": "failed", "cause": "down"})),
        json!({
            "type": "reply",
            "reply": {"status": 503, "retryAfter": 5, "contentType": "application/json", "body": body},
            "warning": "the claim store failed: down",
        })
    );
}

#[test]
fn a_success_just_before_the_lock_is_taken_is_seen() {
    let mut done = false;
    let (reply, ..) = run(Store::Custom, |call| {
        done |= matches!(call, Call::Add { .. });
        Some(if matches!(call, Call::Remove { .. }) { Answer::Ready } else { Answer::Flag { value: done } })
    });
    assert_eq!(reply, Reply::duplicate("evt_1"));
}
