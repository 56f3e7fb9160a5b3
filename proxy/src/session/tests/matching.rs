//! How texts and arguments are compared.

use fastrand::Rng;

use crate::session::Canonical;
use crate::session::texts::{Needle, Texts};

#[test]
fn the_search_agrees_with_one_message_at_a_time() {
    let mut random = Rng::with_seed(1);
    let mut words = |most| -> Vec<&str> {
        let all = ["a", "ab", "b", "世", "\"", "😀"];
        (0..random.usize(1..most))
            .map(|_| random.choice(all).unwrap())
            .collect()
    };
    for _ in 0..300 {
        let messages: Vec<_> = (0..20).map(|_| words(7)).collect();
        let needle = |turn: u64| Needle::of(&messages[turn as usize].join(" ")).unwrap();
        let mut texts = Texts::default();
        (0..20).for_each(|turn| texts.insert(needle(turn), turn));
        (15..20).for_each(|turn| texts.remove(needle(turn), turn));

        let prompt = words(200);
        let json = serde_json::json!({"a": prompt.join("\n ")}).to_string();
        let json = json.replace('世', r"\u4e16").replace('😀', r"\ud83d\ude00");
        let mut found = texts.find(json.as_bytes()).unwrap();
        found.sort_unstable();
        let is_in = |message: &[&str]| prompt.windows(message.len()).any(|part| part == message);
        let expected = (0..15).filter(|&turn| is_in(&messages[turn as usize]));
        assert_eq!(found, expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_long_message_is_found_and_a_quadratic_search_is_given_up() {
    let long: String = (0..10_000).map(|word| format!("{word} ")).collect();
    let mut texts = Texts::default();
    texts.insert(Needle::of(&long).unwrap(), 0);
    let find = |texts: &Texts, text: &str| texts.find(format!("\"Say: {text}.\"").as_bytes());
    assert_eq!(find(&texts, &long), Some(vec![0]));
    assert_eq!(find(&texts, &long.replace("9000", "x")), Some(vec![]));
    for turn in 4..100 {
        texts.insert(Needle::of(&"a ".repeat(turn)).unwrap(), turn as u64);
    }
    assert_eq!(find(&texts, &"a ".repeat(10_000)), None);
}

#[test]
fn arguments_are_equal_by_value_however_they_are_cut() {
    let groups: [&[&str]; 9] = [
        &[
            r#"{"a":1,"b":[true,"é😀/"]}"#,
            r#" { "b" : [true, "\u00e9\ud83d\ude00\/"], "\u0061": 10e-1 } "#,
        ],
        &[r#"{"a":"1","b":[true,"é😀/"]}"#],
        &[r#"{"a":1,"b":["é😀/",true]}"#],
        &[r#"{"b":1,"a":[true,"é😀/"]}"#],
        &[r#"{"n":9007199254740993}"#],
        &[r#"{"n":9007199254740992}"#],
        &[r#"{"n":0.5}"#, r#"{"n":5E-1}"#],
        &["{}", "{ }"],
        &["[]"],
    ];
    let mut seen = Vec::new();
    for group in groups {
        let digest = Canonical::arguments(group[0].as_bytes());
        assert!(digest.is_some() && !seen.contains(&digest), "{group:?}");
        seen.push(digest);
        for (json, size) in group
            .iter()
            .flat_map(|json| (1..12).map(move |size| (json, size)))
        {
            let mut canonical = Canonical::default();
            json.as_bytes()
                .chunks(size)
                .for_each(|piece| canonical.push(piece));
            assert_eq!(canonical.digest(), digest, "{json} in pieces of {size}");
        }
    }
    for broken in ["{", "}", "ls -l", r#"{"a":"\q"}"#, &"[".repeat(1000)] {
        assert_eq!(Canonical::arguments(broken.as_bytes()), None);
    }
}
