//! How many calls the judge gets, and when.

use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn identical_actions_share_a_call_and_then_its_verdict_for_five_minutes() {
    let mut scene = Scene::new(|_| {}).await;
    let both = async |scene: &Scene| {
        let call = |tool| scene.call(tool, json!({}));
        let verdicts = tokio::join!(call("ls"), call("ls"), call("delete"), call("delete"));
        assert_eq!(
            <[String; 4]>::from(verdicts),
            ["pass", "pass", DENIED, DENIED]
        );
        scene.judge.requests().len()
    };
    assert_eq!(both(&scene).await, 2);
    sleep(299 * SECOND).await;
    assert_eq!(both(&scene).await, 0);
    sleep(SECOND).await;
    assert_eq!(both(&scene).await, 2);

    scene.peers.destination.set_port(3);
    assert_eq!(both(&scene).await, 2);
    drop(scene.turn.take());
    assert_eq!(both(&scene.asked("Something else").await).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_shared_call_outlives_the_client_that_began_it() {
    let scene = Scene::new(|_| {}).await;
    let first = timeout(SECOND / 2, scene.call("ls", json!({})));
    let (first, second) = tokio::join!(biased; first, scene.call("ls", json!({})));
    assert_eq!((first.ok(), &*second), (None, "pass"));
    assert_eq!(scene.judge.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_counts_the_wait_in_the_queue() {
    let (judge, _) = judge(1, 5 * SECOND / 2);
    let [first, second, third] = [0, 1, 2].map(|number| ask(&judge, "agent", number));
    assert_eq!(first.await.unwrap(), (Ok(()), SECOND));
    assert_eq!(second.await.unwrap(), (Ok(()), 2 * SECOND));
    let late = Refusal::Unreachable("it took over 2.5s".to_owned());
    assert_eq!(third.await.unwrap(), (Err(late), 5 * SECOND / 2));
    assert_eq!(ask(&judge, "agent", 2).await.unwrap(), (Ok(()), SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_bounded_and_does_not_hold_up_another_workload() {
    let (judge, script) = judge(4, 5 * SECOND);
    let flood = Vec::from_iter((0..1000).map(|number| ask(&judge, "greedy", number)));
    sleep(SECOND / 2).await;
    assert_eq!(script.requests().len(), 3);
    assert_eq!(ask(&judge, "modest", 0).await.unwrap(), (Ok(()), SECOND));

    let full = Err(Refusal::Unreachable(
        "too many calls are waiting".to_owned(),
    ));
    let mut refused = 0;
    for call in flood {
        refused += usize::from(call.await.unwrap() == (full.clone(), Duration::ZERO));
    }
    assert_eq!(refused, 1000 - 448);
    assert_eq!(ask(&judge, "greedy", 999).await.unwrap(), (Ok(()), SECOND));
}

#[tokio::test(start_paused = true)]
async fn workloads_share_the_limit_on_calls_and_no_verdict() {
    let (judge, script) = judge(4, 5 * SECOND);
    let _calls = ["a", "b", "c", "d", "e"].map(|workload| ask(&judge, workload, 0));
    sleep(SECOND / 2).await;
    assert_eq!(script.requests().len(), 4);
    sleep(SECOND).await;
    assert_eq!(script.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_verdict_makes_room_for_a_new_one() {
    let mut answers = answers::Answers::default();
    let fingerprint = |number: usize| answers::Fingerprint::of("agent", &number.to_string());
    for number in 0..=answers::MOST {
        answers.expect(
            fingerprint(number),
            tokio::sync::watch::channel(Some(Ok(()))).1,
        );
        answers.keep(fingerprint(number));
    }
    assert_eq!(
        [0, 1].map(|number| answers.find(fingerprint(number)).is_some()),
        [false, true]
    );
}

fn judge(concurrency: usize, timeout: Duration) -> (Arc<Judge<Arc<Script>>>, Arc<Script>) {
    let settings = Settings {
        concurrency,
        timeout,
        ..Settings::new("judge".to_owned())
    };
    let script = Script::new();
    (
        Arc::new(Judge::new(Arc::new(settings), script.clone())),
        script,
    )
}

/// The verdict, and how long it took.
fn ask(
    judge: &Arc<Judge<Arc<Script>>>,
    workload: &'static str,
    question: usize,
) -> JoinHandle<(Result<(), Refusal>, Duration)> {
    let (judge, start) = (judge.clone(), Instant::now());
    tokio::spawn(async move {
        let verdict = judge.ask_all(workload, vec![question.to_string()]).await;
        (verdict, start.elapsed())
    })
}
