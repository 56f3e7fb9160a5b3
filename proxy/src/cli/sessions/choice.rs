//! Finds the session that a person means, or says what they could have typed.

use crate::error::{Error, nearest};
use crate::output::Escaped;
use crate::view::{Summary, label};

/// Keeps the sessions of one workload, and of one run.
pub(super) fn narrow(
    sessions: &mut Vec<Summary>,
    workload: Option<&str>,
    run: Option<&str>,
) -> Result<(), Error> {
    if let Some(run) = run {
        if !sessions.iter().any(|it| it.run.starts_with(run)) {
            return Err(miss("no session is of the run", run, sessions, |it| {
                &it.run
            }));
        }
        sessions.retain(|it| it.run.starts_with(run));
    }
    if let Some(name) = workload {
        let is_its = |it: &Summary| it.workload.id == name || it.workload.name == name;
        if !sessions.iter().any(is_its) {
            let problem = "no session is of the workload";
            return Err(miss(problem, name, sessions, |it| &it.workload.name));
        }
        sessions.retain(is_its);
    }
    Ok(())
}

pub(super) fn choose(mut sessions: Vec<Summary>, id: &str) -> Result<Summary, Error> {
    let rate = |it: &Summary| {
        let names = it.former.iter().chain([&it.id]);
        names.filter_map(|name| fit(name, id)).min()
    };
    let Some(best) = sessions.iter().filter_map(rate).min() else {
        return Err(miss("there is no session", id, &sessions, |it| &it.id));
    };
    sessions.retain(|it| rate(it) == Some(best));
    if sessions.len() == 1 {
        return Ok(sessions.remove(0));
    }
    let choices = |of| list(&distinct(&sessions, of));
    let differ = |of| distinct(&sessions, of).len() > 1;
    let help = if differ(|it| &it.id) {
        format!("give more of its id: {}", choices(|it| &it.id))
    } else if differ(|it| &it.workload.name) {
        format!("add --workload with {}", choices(|it| &it.workload.name))
    } else if differ(|it| &it.run) {
        format!("add --run with {}", choices(|it| &it.run))
    } else {
        format!("add --workload with {}", choices(|it| &it.workload.id))
    };
    let problem = format!("`{}` fits {} sessions", Escaped(id), sessions.len());
    Err(Error::new(problem).help(help))
}

/// How well what was typed names a session, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Id,
    Label,
    Start,
}

pub(super) fn fit(session: &str, typed: &str) -> Option<Fit> {
    let short = session.strip_prefix("weir-").unwrap_or(session);
    if session == typed {
        Some(Fit::Id)
    } else if label(session) == typed.replace("...", "…") {
        Some(Fit::Label)
    } else {
        (session.starts_with(typed) || short.starts_with(typed)).then_some(Fit::Start)
    }
}

/// One of the names that a session is chosen by.
type Field = fn(&Summary) -> &str;

fn miss(problem: &str, typed: &str, sessions: &[Summary], of: Field) -> Error {
    let known = distinct(sessions, of);
    let help = match nearest(typed, &known) {
        Some(nearest) => format!("did you mean `{}`?", Escaped(nearest)),
        None if known.is_empty() => "there are no sessions at all".to_owned(),
        None => format!("use {}", list(&known)),
    };
    Error::new(format!("{problem} `{}`", Escaped(typed))).help(help)
}

fn distinct(sessions: &[Summary], of: Field) -> Vec<&str> {
    let mut names: Vec<_> = sessions.iter().map(of).collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn list(names: &[&str]) -> String {
    let quoted = names.iter().take(MAX_LISTED);
    let mut quoted: Vec<_> = quoted.map(|name| format!("`{}`", Escaped(name))).collect();
    if names.len() > MAX_LISTED {
        quoted.push("another that `weir sessions` lists".to_owned());
    }
    match quoted.split_last() {
        Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}

const MAX_LISTED: usize = 5;
