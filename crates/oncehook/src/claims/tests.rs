//! One suite for every claim store, and what each does when its server fails.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::join_all};
use oncehook_core::{Arrival, Reply};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Claim, ClaimStore, Claimed, IdempotencyStore};
use crate::store::Clock;

/// Long enough that a loaded machine still renews in time.
const SHORT_LEASE: Duration = Duration::from_secs(3);

fn arrival_of(body: String) -> Arrival {
    Arrival::trusted("stripe", "stripe", body.into(), || "generated".into()).unwrap()
}

fn new_event() -> Arrival {
    arrival_of(format!(r#"{{"id": "evt_{} é\"'"}}"#, getrandom::u64().unwrap()))
}

async fn begin(store: &ClaimStore, arrival: &Arrival) -> Result<Claim, Reply> {
    match store.begin(arrival, &Clock::default()).await {
        Claimed::Run(claim) => Ok(claim),
        Claimed::Answer(reply) => Err(reply),
    }
}

async fn send(store: &ClaimStore, arrival: &Arrival) -> Reply {
    match begin(store, arrival).await {
        Ok(claim) => claim.finish(true).await,
        Err(reply) => reply,
    }
}

/// Sends as a provider would, until the reply is `wanted`.
async fn send_until(store: &ClaimStore, arrival: &Arrival, wanted: Reply) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while let reply = send(store, arrival).await
        && reply != wanted
    {
        assert!(Instant::now() < deadline, "still {reply:?}");
        sleep(Duration::from_millis(50)).await;
    }
}

fn accepted(arrival: &Arrival) -> Reply {
    Reply::accepted(&arrival.event.id)
}

fn duplicate(arrival: &Arrival) -> Reply {
    Reply::duplicate(&arrival.event.id)
}

async fn a_success_is_remembered_and_a_failure_is_not(store: ClaimStore) {
    let event = new_event();
    assert_eq!(begin(&store, &event).await.unwrap().finish(false).await, Reply::handler_failed());
    assert_eq!(send(&store, &event).await, accepted(&event));
    assert_eq!(send(&store, &event).await, duplicate(&event));

    let mut elsewhere = event.clone();
    elsewhere.event.source = "other".into();
    assert_eq!(send(&store, &elsewhere).await, accepted(&event));

    let anonymous = arrival_of("{}".into());
    for _ in 0..2 {
        assert_eq!(send(&store, &anonymous).await, accepted(&anonymous));
    }
}

async fn concurrent_copies_run_once(store: ClaimStore) {
    let events = [(); 5].map(|()| new_event());
    let copies = events.iter().cycle().take(40).map(|event| {
        let (store, event) = (store.clone(), event.clone());
        tokio::spawn(async move { send(&store, &event).await })
    });
    let replies = join_all(copies).await.into_iter().map(Result::unwrap).collect::<Vec<_>>();
    for event in &events {
        assert_eq!(replies.iter().filter(|reply| **reply == accepted(event)).count(), 1, "{replies:?}");
    }
}

async fn a_copy_is_told_the_outcome_of_the_first(store: ClaimStore, succeeded: bool) {
    let event = new_event();
    let first = begin(&store, &event).await.unwrap();
    let (copy, _) = tokio::join!(send(&store, &event), async {
        sleep(Duration::from_secs(1)).await;
        first.finish(succeeded).await
    });
    assert_eq!(copy, if succeeded { duplicate(&event) } else { Reply::busy() });
    assert_eq!(send(&store, &event).await, if succeeded { duplicate(&event) } else { accepted(&event) });
}

async fn a_handler_slower_than_its_lease_keeps_it(store: ClaimStore) {
    let (store, event) = (store.with_lease(SHORT_LEASE), new_event());
    let first = begin(&store, &event).await.unwrap();
    sleep(SHORT_LEASE + Duration::from_millis(200)).await;
    assert_eq!(send(&store, &event).await, Reply::busy());
    assert_eq!(first.finish(true).await, accepted(&event));
}

async fn a_dead_holders_claim_lapses(store: ClaimStore) {
    let (store, event) = (store.with_lease(SHORT_LEASE), new_event());
    let mut dead = begin(&store, &event).await.unwrap();
    dead.stop_renewing();
    send_until(&store, &event, accepted(&event)).await;
    // Waking up and failing does not undo the successor's work.
    assert_eq!(dead.finish(false).await, Reply::handler_failed());
    assert_eq!(send(&store, &event).await, duplicate(&event));
}

async fn dropping_frees_a_claim_but_keeps_a_success(store: ClaimStore) {
    let store = store.with_lease(Duration::from_secs(3600));
    let event = new_event();
    drop(begin(&store, &event).await.unwrap());
    send_until(&store, &event, accepted(&event)).await;

    let event = new_event();
    begin(&store, &event).await.unwrap().finish(true).now_or_never();
    send_until(&store, &event, duplicate(&event)).await;
}

async fn an_id_is_forgotten_after_the_ttl(store: ClaimStore) {
    let (store, event) = (store.with_ttl(Duration::from_millis(100)), new_event());
    assert_eq!(send(&store, &event).await, accepted(&event));
    send_until(&store, &event, accepted(&event)).await;
}

async fn conforms(store: ClaimStore) {
    tokio::join!(
        a_success_is_remembered_and_a_failure_is_not(store.clone()),
        concurrent_copies_run_once(store.clone()),
        a_copy_is_told_the_outcome_of_the_first(store.clone(), true),
        a_copy_is_told_the_outcome_of_the_first(store.clone(), false),
        a_handler_slower_than_its_lease_keeps_it(store.clone()),
        a_dead_holders_claim_lapses(store.clone()),
        dropping_frees_a_claim_but_keeps_a_success(store.clone()),
        an_id_is_forgotten_after_the_ttl(store),
    );
}

#[derive(Clone, Default)]
struct Keys {
    expiries: Arc<Mutex<HashMap<String, Instant>>>,
    can_look: bool,
}

impl IdempotencyStore for Keys {
    async fn add(&self, key: &str, ttl: Duration) -> anyhow::Result<bool> {
        tokio::task::yield_now().await;
        let mut expiries = self.expiries.lock();
        let absent = expiries.get(key).is_none_or(|expiry| *expiry <= Instant::now());
        if absent {
            expiries.insert(key.to_owned(), Instant::now() + ttl);
        }
        Ok(absent)
    }

    async fn remove(&self, key: &str) -> anyhow::Result<()> {
        tokio::task::yield_now().await;
        self.expiries.lock().remove(key);
        Ok(())
    }

    async fn has(&self, key: &str) -> anyhow::Result<Option<bool>> {
        Ok(self.can_look.then(|| self.expiries.lock().get(key).is_some_and(|expiry| *expiry > Instant::now())))
    }
}

#[tokio::test]
async fn memory_conforms() {
    conforms(ClaimStore::memory()).await;
}

#[tokio::test]
async fn a_custom_store_conforms_with_and_without_has() {
    join_all([true, false].map(|can_look| conforms(ClaimStore::custom(Keys { can_look, ..Keys::default() })))).await;
}

#[tokio::test]
async fn off_runs_every_copy() {
    let (store, event) = (ClaimStore::off(), new_event());
    let first = begin(&store, &event).await.unwrap();
    assert_eq!(send(&store, &event).await, accepted(&event));
    assert_eq!(first.finish(false).await, Reply::handler_failed());
}

#[tokio::test]
async fn memory_follows_the_given_clock() {
    let (store, event, clock) = (ClaimStore::memory(), new_event(), Clock::default());
    send(&store, &event).await;
    clock.advance(Duration::from_secs(34 * 86_400));
    assert!(matches!(store.begin(&event, &clock).await, Claimed::Answer(reply) if reply == duplicate(&event)));
    clock.advance(Duration::from_secs(2 * 86_400));
    assert!(matches!(store.begin(&event, &clock).await, Claimed::Run(_)));
}

#[test]
fn a_store_that_outlives_its_runtime_still_renews() {
    let store = ClaimStore::memory().with_lease(SHORT_LEASE);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime().block_on(send(&store, &new_event()));
    runtime().block_on(async {
        let event = new_event();
        let _first = begin(&store, &event).await.unwrap();
        sleep(SHORT_LEASE + Duration::from_millis(200)).await;
        assert_eq!(send(&store, &event).await, Reply::busy());
    });
}

#[tokio::test]
async fn a_custom_store_that_fails_or_hangs_fails_closed() {
    struct Broken {
        hangs: bool,
    }
    impl IdempotencyStore for Broken {
        async fn add(&self, _: &str, _: Duration) -> anyhow::Result<bool> {
            if self.hangs {
                std::future::pending::<()>().await;
            }
            anyhow::bail!("down")
        }
        async fn remove(&self, _: &str) -> anyhow::Result<()> {
            anyhow::bail!("down")
        }
    }
    for hangs in [false, true] {
        assert_eq!(send(&ClaimStore::custom(Broken { hangs }), &new_event()).await, Reply::unavailable());
    }
}

#[cfg(any(feature = "redis", feature = "upstash"))]
mod servers {
    use tokio::{
        net::{TcpListener, TcpStream},
        sync::watch,
    };

    use super::*;

    fn variable(name: &str) -> String {
        std::env::var(name).unwrap_or_else(|_| panic!("{name} is unset: run scripts/test"))
    }

    #[derive(Clone, Copy, PartialEq)]
    enum Line {
        Open,
        /// Connections are closed.
        Cut,
        /// Connections stay open, and carry nothing ever again.
        Silent,
    }

    /// A relay to the server at `url`, and the same URL through it.
    async fn relay(url: &str) -> (String, watch::Sender<Line>) {
        let upstream = url.split('/').nth(2).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relayed = url.replace(&upstream, &listener.local_addr().unwrap().to_string());
        let (switch, line) = watch::channel(Line::Open);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut line, mut server) = (line.clone(), TcpStream::connect(&upstream).await.unwrap());
                tokio::spawn(async move {
                    let silent = tokio::select! {
                        biased;
                        line = line.wait_for(|line| *line != Line::Open) => line.is_ok_and(|line| *line == Line::Silent),
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => false,
                    };
                    if silent {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        (relayed, switch)
    }

    async fn survives_outages(store: ClaimStore, switch: watch::Sender<Line>) {
        for outage in [Line::Cut, Line::Silent] {
            let (before, during) = (new_event(), new_event());
            send_until(&store, &before, accepted(&before)).await;
            switch.send_replace(outage);
            assert_eq!(send(&store, &during).await, Reply::unavailable());
            switch.send_replace(Line::Open);
            send_until(&store, &during, accepted(&during)).await;
            assert_eq!(send(&store, &before).await, duplicate(&before));
        }

        let event = new_event();
        let claim = begin(&store, &event).await.unwrap();
        switch.send_replace(Line::Cut);
        let (reply, ()) = tokio::join!(claim.finish(true), async {
            sleep(Duration::from_millis(100)).await;
            switch.send_replace(Line::Open);
        });
        assert_eq!(reply, accepted(&event));
        assert_eq!(send(&store, &event).await, duplicate(&event), "a success is recorded across a short outage");
    }

    /// The script's owner check, which the suite cannot see once the successor has finished.
    async fn a_stalled_holder_leaves_its_successors_lease(store: ClaimStore) {
        let event = new_event();
        let mut stalled = begin(&store.clone().with_lease(Duration::from_millis(100)), &event).await.unwrap();
        stalled.stop_renewing();
        sleep(Duration::from_millis(500)).await;
        let _successor = begin(&store, &event).await.unwrap();
        stalled.attempt.renew().await;
        stalled.finish(false).await;
        sleep(Duration::from_millis(200)).await;
        assert_eq!(send(&store, &event).await, Reply::busy());
    }

    async fn server_conforms(url: &str, open: impl Fn(&str) -> ClaimStore) {
        let (relayed, switch) = relay(url).await;
        tokio::join!(
            conforms(open(url)),
            a_stalled_holder_leaves_its_successors_lease(open(url)),
            survives_outages(open(&relayed), switch)
        );
    }

    #[cfg(feature = "redis")]
    #[tokio::test]
    #[ignore = "needs Redis: run scripts/test"]
    async fn redis_conforms() {
        server_conforms(&variable("TEST_REDIS_URL"), |url| ClaimStore::redis(url).unwrap()).await;
    }

    #[cfg(feature = "redis")]
    #[tokio::test]
    #[ignore = "needs Redis: run scripts/test"]
    async fn an_unknown_certificate_is_accepted_only_on_request() {
        let (url, event) = (variable("TEST_REDIS_TLS_URL"), new_event());
        assert_eq!(send(&ClaimStore::redis(&url).unwrap(), &event).await, Reply::unavailable());
        let insecure = ClaimStore::redis(&format!("{url}#insecure")).unwrap();
        assert_eq!(send(&insecure, &event).await, Reply::accepted(&event.event.id));
        assert_eq!(send(&insecure, &event).await, Reply::duplicate(&event.event.id));
    }

    #[cfg(feature = "redis")]
    #[test]
    fn a_bad_redis_url_is_not_repeated() {
        let error = ClaimStore::redis("https://:hunter2@127.0.0.1").unwrap_err().to_string();
        assert!(error.contains("rediss://") && !error.contains("hunter2"), "{error}");
    }

    #[cfg(feature = "upstash")]
    #[tokio::test]
    #[ignore = "needs Redis: run scripts/test"]
    async fn upstash_conforms() {
        let (url, token) = (variable("TEST_UPSTASH_URL"), variable("TEST_UPSTASH_TOKEN"));
        server_conforms(&url, |url| ClaimStore::upstash(url, &token).unwrap()).await;
        assert_eq!(send(&ClaimStore::upstash(&url, "wrong").unwrap(), &new_event()).await, Reply::unavailable());
    }
}
