//! A seeded simulation of commits that interleave, on a real Postgres.
//!
//! Each process reaches the database through a gate, which holds back each of its reads and writes. Once all are held or
//! finished, the seed picks the one that goes next. So one process may do anything between another's read and its write.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use oncehook::Mode::Live;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use super::*;

const SEEDS: u64 = 40;
/// How every transaction of the engine's starts.
const BEGIN: &[u8] = b"begin isolation level";

/// A process, with the way to let it go on; or with none, once it has finished.
type Halt = (usize, Option<oneshot::Sender<()>>);

/// The database's URL through a gate for this process. The gate stays open once nobody listens for halts.
async fn gate(db: &Db, process: usize, halts: mpsc::UnboundedSender<Halt>) -> Result<Store> {
    let (mut url, listener) = (url::Url::parse(&db.url)?, TcpListener::bind("127.0.0.1:0").await?);
    let server = url.socket_addrs(|| None)?[0];
    url.set_port(Some(listener.local_addr()?.port())).unwrap();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(server).await.unwrap();
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            let ((mut asked, mut answer), (mut answered, mut ask)) = (near.into_split(), far.into_split());
            tokio::spawn(async move { tokio::io::copy(&mut answered, &mut answer).await });
            let (halts, mut piece) = (halts.clone(), vec![0; 1 << 16]);
            tokio::spawn(async move {
                while let Ok(length @ 1..) = asked.read(&mut piece).await {
                    if piece[..length].windows(BEGIN.len()).any(|text| text == BEGIN) {
                        let (go_on, turn) = oneshot::channel();
                        _ = halts.send((process, Some(go_on)));
                        _ = turn.await;
                    }
                    _ = ask.write_all(&piece[..length]).await;
                }
            });
        }
    });
    Ok(Store::open(&format!("{url}?sslmode=disable"))?)
}

/// Lets one process at a time go on. It mostly stays with the same one, so that others fall far behind.
async fn schedule(mut halts: mpsc::UnboundedReceiver<Halt>, processes: usize, seed: u64) {
    let (mut random, mut last) = (fastrand::Rng::with_seed(seed), 0);
    let (mut held, mut finished) = (Vec::new(), Vec::new());
    while finished.len() < processes {
        match halts.recv().await.unwrap() {
            (process, Some(go_on)) => held.push((process, go_on)),
            (process, None) => finished.push(process),
        }
        let is_held = |process| held.iter().position(|(other, _)| *other == process);
        if !held.is_empty() && (0..processes).all(|process| finished.contains(&process) || is_held(process).is_some()) {
            let again = is_held(last).filter(|_| random.u8(..10) < 6);
            held.sort_by_key(|(process, _)| *process);
            let next = again.map_or_else(|| random.usize(..held.len()), |_| held.partition_point(|(of, _)| *of < last));
            last = held.remove(next).0;
        }
    }
}

/// Plays one seed, and gives what the stored rows then say, if that is wrong.
async fn play(db: &Db, seed: u64) -> Result<Option<Vec<Value>>> {
    let name = |what: &str| format!("{what}_{seed}");
    let (before, after, ann, bob) = (name("before"), name("after"), name("ann"), name("bob"));
    let of_the_customer = |id| subscription(Live, &name(id), json!({"customer": name("cus")}));
    let first = Process::new(db, &before, Live, &[&before]);
    first.told().await;
    // A row that is there is guarded by its version, and one that is not by the unique key.
    if seed.is_multiple_of(2) {
        first.take(of_the_customer("sub_earlier")).await;
        first.take(subscriber(Live, &bob)).await;
    }

    let (halt, halts) = mpsc::unbounded_channel();
    let mut processes = Vec::new();
    for (process, catalog) in [&before, &before, &before, &before, &before, &after].into_iter().enumerate() {
        let store = gate(db, process, halt.clone()).await?;
        processes.push(Process::with(store, |hook| hook.deployment(catalog).billing(selling(&[catalog]))));
    }
    let session = json!({"id": name("cs"), "object": "checkout.session", "mode": "subscription", "status": "complete",
        "payment_status": "paid", "subscription": name("sub_paid"), "metadata": {"subject": bob}});
    let (customer, second) = (name("cus"), json!({"metadata": {"subject": bob}}));
    let work: [BoxFuture<'_, ()>; 6] = [
        processes[0].ledger.link_customer("stripe", &customer, &ann).map(Result::unwrap).boxed(),
        processes[1].take(of_the_customer("sub_new")).boxed(),
        processes[2].take(stripe_event(Live, "checkout.session.completed", session)).boxed(),
        processes[3].take(subscription(Live, &name("sub_paid"), json!({}))).boxed(),
        processes[4].take(subscription(Live, &name("sub_second"), second)).boxed(),
        processes[5].kit.log().upkeep(MINUTE).map(Result::unwrap).boxed(),
    ];
    let finishing = work.into_iter().enumerate().map(|(process, work)| {
        let halt = halt.clone();
        work.map(move |()| _ = halt.send((process, None)))
    });
    tokio::join!(join_all(finishing), schedule(halts, processes.len(), seed));

    let held =
        format!("select subject, entitlement, quantity from oncehook_entitlements where subject in ('{ann}', '{bob}')");
    let (earlier, held) = (u64::from(seed.is_multiple_of(2)), db.rows(&format!("{held} order by subject")).await);
    let right = [(&ann, 1), (&bob, 2)]
        .map(|(subject, seats)| json!({"subject": subject, "entitlement": after, "quantity": seats + earlier}));
    Ok((held != right).then_some(held))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres: run scripts/test"]
async fn commits_in_any_interleaving_give_the_true_ledger() -> Result {
    let db = Db::new(Sql::Postgres).await?;
    for seed in 0..SEEDS {
        assert_eq!(play(&db, seed).await?, None, "seed {seed}");
    }
    db.remove().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres: run scripts/test"]
async fn the_simulation_fails_without_either_guard() -> Result {
    let does_nothing = |guard| format!("create or replace function oncehook.{guard} returns void language sql as ''");
    let only_the_setup = "create or replace function oncehook.require_setup(version bigint) returns void as $$ begin
        perform pg_advisory_xact_lock_shared(1869505382, hashtext('') & 1023);
        if version::text <> (select value from oncehook.meta where key = 'setup_version') then
            raise serialization_failure;
        end if; end $$ language plpgsql";
    let without_objects = format!("{}; {only_the_setup}", does_nothing("require(holds boolean)"));
    for sabotage in [without_objects, does_nothing("require_setup(version bigint)")] {
        let db = Db::new(Sql::Postgres).await?;
        Process::new(&db, "first", Live, &["pro"]).kit.log().ready().await?;
        db.execute(&sabotage).await?;
        let mut seeds = 0..SEEDS;
        while play(&db, seeds.next().expect(&sabotage)).await?.is_none() {}
        db.remove().await?;
    }
    Ok(())
}
