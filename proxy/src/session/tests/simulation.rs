//! Many users at once, in a random order, with an agent that forwards no header.

use fastrand::Rng;

use super::*;

#[test]
fn nearly_every_call_finds_its_user() {
    for seed in 0..3 {
        let (right, all) = simulate(seed, 50, false);
        assert!(right * 100 >= all * 95, "seed {seed}: {right} of {all}");
    }
}

#[test]
fn no_call_is_in_a_wrong_session_however_alike_the_users_are() {
    let runs = (0..60).map(|seed| simulate(seed, 2 + seed as usize % 6, true));
    let (right, all) = runs.fold((0, 0), |sum, run| (sum.0 + run.0, sum.1 + run.1));
    assert!(right > all / 10 && right < all, "{right} of {all}");
}

struct User {
    name: String,
    turns: usize,
    history: Vec<Value>,
    turn: Option<Open>,
    step: Step,
}

enum Step {
    Speak,
    Ask,
    Hear(Box<Open>),
    Call(String, Value),
    Answer,
}

/// Gives how many calls were in their user's session, and how many there were. `is_hard` makes users
/// say and call the same, reuses ids, and has callers leave.
fn simulate(seed: u64, count: usize, is_hard: bool) -> (usize, usize) {
    let (scene, mut random) = (Scene::new(), Rng::with_seed(seed));
    let user_of = |number| User {
        name: format!("user-{number}"),
        turns: 3,
        history: Vec::new(),
        turn: None,
        step: Step::Speak,
    };
    let mut users: Vec<User> = (0..count).map(user_of).collect();
    let (mut right, mut all) = (0, 0);
    while let Some(index) = random.choice(0..users.len()) {
        let it = &mut users[index];
        let mut check = |call: &Open| {
            let is_right = call.session() == it.name;
            assert!(
                is_right || call.place() == NONE,
                "seed {seed}: {} in {}",
                it.name,
                call.place()
            );
            (right, all) = (right + usize::from(is_right), all + 1);
        };
        let unique = random.u64(..);
        let is_common = is_hard && random.bool();
        it.step = match std::mem::replace(&mut it.step, Step::Answer) {
            Step::Speak => {
                let common = random
                    .choice(["yes", PARIS, TABLE, "Book a table"])
                    .unwrap();
                let text = if is_common {
                    common.to_owned()
                } else {
                    format!("Where is order {unique}, please?")
                };
                it.turn = Some(scene.turn(&it.name, &text));
                it.history.push(user(&format!("The user says: {text}")));
                Step::Ask
            }
            Step::Ask => {
                let call = scene.chat(json!(it.history));
                check(&call);
                Step::Hear(Box::new(call))
            }
            Step::Hear(call) if random.u8(..3) == 0 => {
                call.reply(json!({"choices": [{"finish_reason": "stop"}]}));
                Step::Answer
            }
            Step::Hear(call) => {
                let id = if is_hard {
                    "call_0".to_owned()
                } else {
                    format!("call_{unique}")
                };
                let arguments = json!({"order": if is_common { 0 } else { unique }});
                call.propose(&id, "shop_find", &arguments);
                it.history.push(proposal(&id, "shop_find", &arguments));
                Step::Call(id, arguments)
            }
            Step::Call(id, arguments) => {
                check(&scene.tool("find", arguments.clone()));
                if is_hard {
                    check(&scene.fetch(&[]));
                    it.turn.take_if(|_| random.u8(..20) == 0);
                }
                if is_common && random.bool() {
                    Step::Call(id, arguments)
                } else {
                    it.history.push(result(&id));
                    Step::Ask
                }
            }
            Step::Answer => {
                it.turn.take().into_iter().for_each(Open::answer);
                it.turns -= 1;
                Step::Speak
            }
        };
        users.retain(|user| user.turns > 0);
    }
    (right, all)
}
