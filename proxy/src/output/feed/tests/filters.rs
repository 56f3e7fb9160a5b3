use clap::Parser;

use super::*;

fn call(feed: &Feed, kind: &str, workload: u8, session: &str, protocol: &str) {
    let rest = format!(r#""session":"{session}","protocol":"{protocol}""#);
    push(
        feed,
        &format!(r#""type":"{kind}",{},{rest}"#, named(workload)),
    );
}

fn rename(feed: &Feed, workload: u8, from: &str, to: &str) {
    let rest = format!(r#""from":"{from}","to":"{to}""#);
    push(
        feed,
        &format!(r#""type":"session_renamed",{},{rest}"#, named(workload)),
    );
}

fn named(workload: u8) -> String {
    format!(r#""workload":{{"id":"{workload}","name":"agent \"{workload}\""}}"#)
}

#[test]
fn values_of_one_filter_are_alternatives_and_all_filters_must_pass() {
    let feed = feed();
    push(&feed, r#""type":"ready""#);
    call(&feed, "request", 1, "a", "mcp");
    call(&feed, "response", 1, "b", "inference");
    call(&feed, "response", 2, "a", "mcp");
    for (query, expected) in [
        (&[("type", "ready"), ("type", "request")][..], &[1, 2][..]),
        (&[("type", "ready,request")], &[1, 2]),
        (&[("workload", "1")], &[2, 3]),
        (&[("workload", "agent \"2\"")], &[4]),
        (&[("session", "a")], &[2, 4]),
        (&[("protocol", "mcp"), ("type", "response")], &[4]),
        (&[("session", "b"), ("workload", "2")], &[]),
        (&[("session", "")], &[]),
        (&[("workload", "")], &[]),
    ] {
        let words = Client::with(&feed, query, Some("0")).drain();
        assert_eq!(words, expect(expected.to_vec(), &[]), "{query:?}");
    }
}

#[test]
fn a_session_is_followed_through_renames_in_its_own_workload() {
    let feed = feed();
    let mut all = Client::with(&feed, &[("session", "a")], None);
    let mut calls = Client::with(&feed, &[("session", "a"), ("type", "request")], None);
    call(&feed, "request", 1, "a", "a2a");
    rename(&feed, 1, "a", "b");
    rename(&feed, 1, "b", "c");
    rename(&feed, 1, "x", "y");
    let mut late = Client::with(&feed, &[("session", "a")], None);
    call(&feed, "request", 2, "c", "mcp");
    call(&feed, "request", 1, "c", "mcp");
    assert_eq!(all.drain(), ["1", "2", "3", "6"]);
    assert_eq!(calls.drain(), ["1", "6"]);
    assert_eq!(late.drain(), ["6"]);
    let mut resumed = Client::with(&feed, &[("session", "a")], Some("2"));
    assert_eq!(resumed.drain(), ["3", "6"]);
}

#[test]
fn flags_become_a_query() {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        filter: Filter,
    }
    let flags = Flags::parse_from(["weir", "--session=a&b c", "--type=request,response"]);
    let query = "?type=request&type=response&session=a%26b%20c";
    assert_eq!(flags.filter.query(), query);
    assert_eq!(Filter::default().query(), "");
}

#[test]
fn every_type_that_is_logged_can_be_chosen() {
    let encoder = include_str!("../../json.rs");
    let starts = [r#""type": Name(""#, r#"coverage(""#, r#"exchange(""#];
    let found = starts.iter().flat_map(|it| encoder.split(it).skip(1));
    let types: Vec<_> = found.filter_map(|rest| rest.split('"').next()).collect();
    assert!(types.len() > 10);
    for kind in types.into_iter().filter(|kind| *kind != "dropped") {
        assert!(filter(&[("type", kind)]).admits(format!(r#"{{"type":"{kind}"}}"#).as_bytes()));
    }
}

#[test]
fn what_only_the_log_writes_cannot_be_asked_of_the_feed() {
    let values = |name| (name == "type").then_some("response,dropped").into_iter();
    let error = Filter::from_query(values).unwrap_err();
    assert_eq!(error.problem(), "only a log has the type `dropped`");
}
