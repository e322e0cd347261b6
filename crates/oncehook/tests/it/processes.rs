//! Real processes, two where the store is shared, that are flooded, killed and frozen.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;

use crate::support::*;

suite!(handlers: copies_have_one_effect_each, five_kills_lose_nothing, a_copy_is_not_told_200_while_the_first_is_failing);

mod frozen {
    use super::*;
    suite!(transactions: a_stalled_handler_cannot_commit_a_second_time);
}

const EVENTS: usize = 200;
const SETUP: &str = "ONCEHOOK_TEST_INSTANCE";

/// This program again, in which the first test to start serves instead.
struct Instance {
    child: Child,
    url: String,
}

pub async fn serve_if_asked() -> Result {
    let Ok(setup) = std::env::var(SETUP) else { return Ok(()) };
    // It ends with the test that started it, however that ends.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(0)
    });
    let router = serde_json::from_str::<Setup>(&setup)?.open().1;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("\nhttp://{}", listener.local_addr()?);
    Ok(axum::serve(listener, router).await?)
}

impl Instance {
    fn start(setup: &Setup) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["processes::on_memory", "--test-threads=1", "--nocapture"]);
        command.env(SETUP, serde_json::to_string(setup)?).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map_while(std::io::Result::ok);
        let url = lines.find(|line| line.starts_with("http://")).expect("the instance starts");
        Ok(Self { child, url })
    }

    fn signal(&self, name: &str) {
        let kill = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status();
        assert!(kill.unwrap().success());
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

struct Fleet {
    setup: Setup,
    instances: Vec<Mutex<Instance>>,
    client: reqwest::Client,
}

impl Fleet {
    fn start(setup: Setup) -> Result<Self> {
        let size = if setup.way == Way::Memory { 1 } else { 2 };
        let instances = (0..size).map(|_| Instance::start(&setup).map(Mutex::new)).collect::<Result<_>>()?;
        Ok(Self { setup, instances, client: oncehook::http_client().no_proxy().tls_certs_only([]).build()? })
    }

    fn instance(&self, number: usize) -> parking_lot::MutexGuard<'_, Instance> {
        self.instances[number % self.instances.len()].lock()
    }

    fn kill_and_restart(&self, number: usize) -> Result {
        let mut instance = self.instance(number);
        instance.child.kill()?;
        *instance = Instance::start(&self.setup)?;
        Ok(())
    }

    /// `None` if there was no answer.
    async fn send(&self, number: usize, event: &Value) -> Option<u16> {
        let (url, body) = (self.instance(number).url.clone(), event.to_string());
        let headers = self.setup.source().sign_body(body.as_bytes(), "", jiff::Timestamp::now());
        let response = self.client.post(url).headers(headers).body(body).send().await.ok()?;
        let status = response.status().as_u16();
        response.bytes().await.ok().map(|_| status)
    }

    /// As a provider does: again until it is told 200, and then never.
    async fn deliver(&self, number: usize, event: &Value) {
        until("the event is accepted", async || self.send(number, event).await == Some(200)).await;
    }
}

fn numbered(n: usize) -> Value {
    event(&format!("evt_{n:03}"), "paid")
}

fn one_effect_each() -> Vec<String> {
    (0..EVENTS).map(|n| format!("* evt_{n:03}")).collect()
}

async fn copies_have_one_effect_each(rig: &Rig) -> Result {
    let fleet = &Fleet::start(rig.setup.clone())?;
    let copies = |n| async move {
        let event = numbered(n);
        join_all((0..8).map(|copy| fleet.deliver(n + copy, &event))).await;
    };
    futures_util::stream::iter(0..EVENTS).for_each_concurrent(8, copies).await;
    assert_eq!(rig.effects().await, one_effect_each());
    Ok(())
}

async fn five_kills_lose_nothing(rig: &Rig) -> Result {
    let (fleet, begun) = (&Fleet::start(Setup { lease: SECOND / 2, ..rig.setup.clone() })?, &AtomicUsize::new(0));
    let send = |n| async move {
        // From within the load, so that each kill finds requests under way.
        if let count @ (30 | 65 | 100 | 135 | 170) = begun.fetch_add(1, SeqCst) {
            fleet.kill_and_restart(count).unwrap();
        }
        fleet.deliver(n, &numbered(n)).await;
    };
    futures_util::stream::iter(0..EVENTS).for_each_concurrent(24, send).await;

    let mut effects = rig.effects().await;
    if !matches!(rig.setup.way, Way::InTransaction(_)) {
        effects.dedup();
    }
    assert_eq!(effects, one_effect_each());
    Ok(())
}

async fn a_copy_is_not_told_200_while_the_first_is_failing(rig: &Rig) -> Result {
    let (fleet, event) = (Fleet::start(rig.setup.clone())?, event("evt_1", "wait.fail"));
    let copy = async {
        rig.called(1).await;
        let fail_soon = async { (tokio::time::sleep(SECOND / 2).await, rig.let_go()) };
        let status = tokio::join!(fleet.send(1, &event), fail_soon).0;
        (status, rig.effects().await.len())
    };
    let (first, copy) = tokio::join!(fleet.send(0, &event), copy);
    assert_eq!(first, Some(500));
    // A copy that is held up until the first has failed runs the handler itself.
    assert!(matches!(copy, (Some(409 | 503), _) | (Some(200), 1)), "{copy:?}");
    fleet.deliver(1, &event).await;
    assert_eq!(rig.effects().await, ["* evt_1"]);
    Ok(())
}

async fn a_stalled_handler_cannot_commit_a_second_time(rig: &Rig) -> Result {
    let (fleet, event) = (Fleet::start(Setup { lease: 2 * SECOND, ..rig.setup.clone() })?, event("evt_1", "wait"));
    let meanwhile = async {
        rig.called(1).await;
        fleet.instance(0).signal("STOP");
        if rig.db().sql == Sql::Sqlite {
            // The frozen transaction holds the file's one lock, so nobody can overtake it.
            assert_eq!((fleet.send(1, &event).await, rig.calls()), (Some(503), 1));
        } else {
            fleet.deliver(1, &event).await;
            assert_eq!((rig.calls(), rig.effects().await.len()), (2, 1));
        }
        fleet.instance(0).signal("CONT");
        rig.let_go();
    };
    assert_eq!(tokio::join!(fleet.send(0, &event), meanwhile).0, Some(200));
    assert_eq!(rig.effects().await, ["* evt_1"]);
    Ok(())
}
