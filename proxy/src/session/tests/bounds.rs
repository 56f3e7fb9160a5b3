//! The store's limits, and its totals.

use super::*;

#[tokio::test(start_paused = true)]
async fn totals_are_logged_when_a_session_idles_and_when_its_workload_goes() {
    let scene = Scene::new();
    let ann = scene.turn("ann", PARIS);
    for _ in 0..2 {
        (scene.ask(PARIS)).reply(json!({"usage": {"prompt_tokens": 10, "completion_tokens": 3}}));
    }
    (scene.tool("sky", json!({}))).reply(json!({"id": 1, "result": {"isError": true}}));
    scene.wait(3600).await;
    ann.answer();
    scene.fetch(&[]);
    scene.wait(1799).await;
    assert!(scene.events("session_ended").is_empty());
    scene.wait(2).await;
    let ended = scene.events("session_ended").remove(0);
    let tokens = json!({"m": {"input_tokens": 20, "output_tokens": 6}});
    assert_eq!([&ended["session"], &ended["reason"]], ["ann", "idle"]);
    assert_eq!(
        ended["totals"],
        json!({"calls": 4, "errors": 1, "tokens": tokens})
    );

    let neighbour = scene.neighbour();
    drop(scene);
    neighbour.wait(1).await;
    let totals = neighbour.events("workload_totals");
    assert_eq!(totals.len(), 1);
    assert_eq!(
        totals[0]["totals"],
        json!({"calls": 5, "errors": 1, "tokens": tokens})
    );
}

#[test]
fn workloads_never_share_a_session() {
    let scene = Scene::new();
    let neighbour = scene.neighbour();
    let _ann = scene.turn("ann", PARIS);
    neighbour.turn("ann", TABLE).answer();
    assert_eq!(neighbour.ask(PARIS).place(), "neighbour none");
    assert_eq!(
        neighbour.fetch(&[("session-id", "ann")]).place(),
        "neighbour none"
    );
}

#[test]
fn a_flood_of_sessions_evicts_only_its_own_workloads_idle_ones() {
    let settings = SessionSettings {
        max: 10,
        ..SessionSettings::default()
    };
    let scene = Scene::with(settings, []);
    let neighbour = scene.neighbour();
    neighbour.turn("quiet", "").answer();
    let _open = scene.turn("open", PARIS);
    (0..100).for_each(|user| scene.turn(&user.to_string(), "").answer());
    let ended = scene.events("session_ended");
    let ids: Vec<_> = ended
        .iter()
        .map(|event| event["session"].as_str().unwrap())
        .collect();
    assert_eq!(
        ids,
        (0..92).map(|user| user.to_string()).collect::<Vec<_>>()
    );
    assert!(ended.iter().all(|event| event["reason"] == "evicted"));
    scene.sessions.close();
    let evicted = |event: &Value| event["sessions_evicted"].as_u64().unwrap();
    assert!(
        scene
            .events("workload_totals")
            .iter()
            .map(evicted)
            .eq([92, 0])
    );
}

#[test]
fn a_turn_with_no_room_for_its_session_is_still_nobody_elses() {
    let settings = SessionSettings {
        max: 1,
        ..SessionSettings::default()
    };
    let scene = Scene::with(settings, []);
    let open = [scene.turn("ann", PARIS), scene.turn("bob", TABLE)];
    assert_eq!(open[1].place(), NONE);
    assert_eq!(scene.ask(TABLE).place(), NONE);
    assert_eq!(scene.fetch(&[]).place(), NONE);
}

#[test]
fn events_go_before_sessions_and_a_message_only_with_its_session() {
    let memory = 1 << 20;
    let settings = SessionSettings {
        memory,
        events: 1000,
        ..SessionSettings::default()
    };
    let scene = Scene::with(settings, []);
    let ann = scene.turn("ann", PARIS);
    let state = || {
        scene.ledger.with(|book, _| {
            let ann = &book.sessions[&book.ids["ann"]];
            assert_eq!(ann.message.as_deref(), Some(PARIS));
            assert!(book.bytes <= memory);
            assert_eq!(
                book.bytes,
                book.sessions.values().map(|it| it.bytes()).sum::<usize>()
            );
            ann.events().len()
        })
    };
    (0..1100).for_each(|_| drop(scene.fetch(&[])));
    assert!((100..=1000).contains(&state()));
    let long = "x".repeat(100_000);
    (0..40).for_each(|user| scene.turn(&user.to_string(), &long).answer());
    assert_eq!(state(), 0);
    assert_eq!(scene.events("session_ended").len(), 25);
    ann.answer();
    scene.sessions.close();
    assert!(scene.events("workload_totals")[0]["events_evicted"].as_u64() >= Some(1100));
}
