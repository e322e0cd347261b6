//! On a SQL store a handler's run is a job: it shows in the log, is retried, and is fenced by a lease.

use oncehook::{Begun, Outcome, Status};

use crate::support::*;

suite!(sql_handlers:
    an_event_goes_through_its_statuses,
    a_failed_handler_is_retried_without_the_provider,
    a_lapsed_holder_cannot_fail_its_successors_job,
);

mod crashes {
    use crate::store::instance;
    use crate::support::*;

    suite!(sql: a_job_that_keeps_killing_its_process_is_logged_and_ends);

    async fn a_job_that_keeps_killing_its_process_is_logged_and_ends(db: &Db) -> Result {
        let idle = async |_: oncehook::Task| Ok(());
        let kit = instance(db, |hook| hook.fallback(async |_: oncehook::Event| Ok(())).task("mail", idle).retry([]));
        // Attempts that never end stand for crashes.
        let _first = kit.log().receive("stripe", kit.request(event("evt_1", "paid"))).await;
        let task = "insert into oncehook_jobs (key, queue, type, ready_at, created_at) values ('k', 'task:mail', 'mail', 0, 0)";
        db.execute(task).await?;
        let mut unended = kit.log().claim(10).await?;
        for crashes in 1..=10 {
            kit.advance(2 * MINUTE);
            unended.extend(kit.log().claim(10).await?);
            assert_eq!(unended.len(), 1 + 2 * crashes, "a crash uses up no attempt");
            assert!(kit.owed().await.iter().all(|job| job.attempts.len() == crashes));
        }
        kit.advance(2 * MINUTE);
        assert!(kit.log().claim(10).await?.is_empty());
        let owed = kit.owed().await;
        let ends = owed.iter().map(|job| (job.dead, job.attempts.len(), job.error.as_deref()));
        assert_eq!(Vec::from_iter(ends), [(true, 11, Some("interrupted: its process died or stalled")); 2]);

        kit.log().replay_failed(&Default::default(), false, |_, _| {}).await?;
        assert_eq!(kit.run_due().await, (2, 0));
        Ok(())
    }
}

mod settled {
    use oncehook::testing::TestKit;
    use oncehook::{Begun, Job, Outcome, Status};

    use crate::store::instance;
    use crate::support::*;

    suite!(sql:
        an_attempt_is_recorded_before_its_answer,
        a_key_settled_in_another_database_is_no_success,
    );

    /// An instance, and the jobs of four events whose requests it has not answered yet.
    async fn four_running(db: &Db) -> (TestKit, [Job; 4]) {
        let kit = instance(db, |hook| hook.fallback(async |_: oncehook::Event| Ok(())));
        let mut jobs = Vec::new();
        for id in ["evt_1", "evt_2", "evt_3", "evt_4"] {
            let Begun::Run(job) = kit.log().receive("stripe", kit.request(event(id, "paid"))).await else { panic!() };
            jobs.push(job);
        }
        (kit, jobs.try_into().unwrap())
    }

    async fn an_attempt_is_recorded_before_its_answer(db: &Db) -> Result {
        let (kit, [first, second, _running, _too]) = four_running(db).await;
        for (job, id) in [(first, "evt_1"), (second, "evt_2")] {
            db.execute(&format!("insert into oncehook_settled values ('{}')", job.key())).await?;
            assert_eq!(word(&job.finish(Outcome::Settled).await), "accepted");
            let record = kit.record("stripe", id).await;
            assert_eq!((record.status, record.attempts.len()), (Status::Processed, 1));
        }
        Ok(())
    }

    async fn a_key_settled_in_another_database_is_no_success(db: &Db) -> Result {
        for job in four_running(db).await.1 {
            assert_eq!(job.finish(Outcome::Settled).await.status, 500);
        }
        Ok(())
    }
}

async fn an_event_goes_through_its_statuses(rig: &Rig) -> Result {
    let (kit, name) = (rig.kit(), &rig.setup.name);
    let Begun::Run(job) = kit.log().receive(name, kit.request(event("evt_1", "wait.fail"))).await else { panic!() };
    drop(job);
    until("a dropped job is due again", async || kit.record(name, "evt_1").await.status == Status::Received).await;
    assert!(kit.record(name, "evt_1").await.attempts.is_empty());

    let watch = async {
        rig.called(1).await;
        let running = kit.record(name, "evt_1").await;
        assert_eq!((running.status, running.next_attempt_at), (Status::Processing, None));
        assert!(kit.log().payload(name, "evt_1").await.unwrap().is_some(), "it is stored before the handler runs");
        rig.let_go();
    };
    assert_eq!(tokio::join!(kit.run_due(), watch).0, (0, 1));
    let failed = kit.record(name, "evt_1").await;
    assert_eq!((failed.status, failed.error.as_deref()), (Status::Failed, Some("the card 4242 was declined")));
    assert!(failed.next_attempt_at > Some(failed.received_at));

    assert_eq!(word(&kit.send(event("evt_1", "wait.fail")).await), "accepted");
    let done = kit.record(name, "evt_1").await;
    assert_eq!((done.status, done.error, done.next_attempt_at), (Status::Processed, None, None));
    assert_eq!(done.attempts.iter().map(|attempt| attempt.error.is_some()).collect::<Vec<_>>(), [true, false]);
    assert_eq!(kit.log().replay(name, "evt_1").await?, 0, "a handler that has succeeded is not run again");
    Ok(())
}

async fn a_failed_handler_is_retried_without_the_provider(rig: &Rig) -> Result {
    let (kit, name) = (rig.kit(), &rig.setup.name);
    assert_eq!(kit.send(event("evt_1", "panic")).await.status, 500);
    assert_eq!(kit.record(name, "evt_1").await.error.unwrap(), "the handler panicked: the card 4242 broke the handler");
    drop(kit);

    let restarted = rig.kit();
    restarted.advance(6 * SECOND);
    assert_eq!(restarted.run_due().await, (1, 0));
    assert_eq!(word(&restarted.send(event("evt_1", "panic")).await), "duplicate");
    assert_eq!(rig.effects().await, ["* evt_1"]);
    Ok(())
}

async fn a_lapsed_holder_cannot_fail_its_successors_job(rig: &Rig) -> Result {
    let (old, new, name) = (rig.kit(), rig.kit(), &rig.setup.name);
    let Begun::Run(stale) = old.log().receive(name, old.request(event("evt_1", "paid"))).await else { panic!() };
    assert!(new.log().claim(10).await?.is_empty());

    new.advance(2 * MINUTE);
    let taken = new.log().claim(10).await?.pop().expect("the lease has lapsed");
    assert_eq!(taken.key(), stale.key());
    assert_eq!(stale.finish(Outcome::Failed("too late".into())).await.status, 500);
    let record = new.record(name, "evt_1").await;
    assert_eq!((record.status, record.error), (Status::Processing, None));
    assert!(new.log().claim(10).await?.is_empty());

    // Saying so is not enough: a transaction has succeeded only if it settled the key.
    assert_eq!(taken.finish(Outcome::Committed).await.status, 500);
    assert!(new.record(name, "evt_1").await.error.unwrap().contains("did not settle"));
    Ok(())
}
