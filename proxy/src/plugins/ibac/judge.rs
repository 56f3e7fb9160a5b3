//! Gets a verdict on each question, with as few calls as it can and within the timeout.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use tokio::sync::watch;
use tokio::time::timeout;

use super::answers::{Answers, Awaited, Fingerprint};
use super::chat::{self, Form};
use super::queue::{Place, Queue};
use super::{Refusal, Settings};
use crate::net::{Post, Reply};
use crate::sync::lock;

pub(super) struct Judge<P> {
    settings: Arc<Settings>,
    server: P,
    queue: Queue,
    answers: Mutex<Answers>,
    /// The first that the server has taken. A later 400 may be one action's doing, and changes nothing.
    form: OnceLock<Form>,
}

impl<P: Post> Judge<P> {
    pub(super) fn new(settings: Arc<Settings>, server: P) -> Self {
        Self {
            queue: Queue::new(settings.concurrency),
            settings,
            server,
            answers: Mutex::default(),
            form: OnceLock::new(),
        }
    }

    /// Asks all at once, so that they share one timeout. The first that is refused decides.
    pub(super) async fn ask_all(
        self: &Arc<Self>,
        workload: &str,
        questions: Vec<String>,
    ) -> Result<(), Refusal> {
        let asked = questions
            .into_iter()
            .map(|question| self.ask(workload, question));
        for mut awaited in asked.collect::<Result<Vec<_>, _>>()? {
            let verdict = awaited.wait_for(Option::is_some).await;
            let verdict = verdict.ok().and_then(|verdict| verdict.clone());
            verdict.ok_or_else(|| Refusal::Unreachable("the call was cancelled".to_owned()))??;
        }
        Ok(())
    }

    fn ask(self: &Arc<Self>, workload: &str, question: String) -> Result<Awaited, Refusal> {
        let fingerprint = Fingerprint::of(workload, &question);
        let mut answers = self.answers();
        if let Some(awaited) = answers.find(fingerprint) {
            return Ok(awaited);
        }
        let place = self.queue.join(workload, question.len());
        let place =
            place.map_err(|_| Refusal::Unreachable("too many calls are waiting".to_owned()))?;
        let (announce, awaited) = watch::channel(None);
        answers.expect(fingerprint, awaited.clone());
        drop(answers);

        // In a task of its own, so that the first client's leaving fails none of those that share it.
        let judge = self.clone();
        tokio::spawn(async move {
            let verdict = judge.consult(place, &question).await;
            match verdict {
                Ok(()) | Err(Refusal::Denied(_)) => judge.answers().keep(fingerprint),
                Err(_) => judge.answers().forget(fingerprint),
            }
            announce.send_replace(Some(verdict));
        });
        Ok(awaited)
    }

    async fn consult(&self, place: Place, question: &str) -> Result<(), Refusal> {
        let limit = self.settings.timeout;
        let reply = timeout(limit, place.take_turn(self.call(question))).await;
        let reply = reply.map_err(|_| Refusal::Unreachable(format!("it took over {limit:?}")))?;
        chat::verdict(reply.map_err(|error| Refusal::Unreachable(error.to_string()))?)
    }

    async fn call(&self, question: &str) -> std::io::Result<Reply> {
        let post = |form| {
            self.server
                .post(chat::request(&self.settings, question, form))
        };
        if self.form.get() != Some(&Form::Plain) {
            let reply = post(Form::Constrained).await?;
            if reply.status == 200 {
                self.form.get_or_init(|| Form::Constrained);
            }
            if !matches!(reply.status, 400 | 422) {
                return Ok(reply);
            }
        }
        let reply = post(Form::Plain).await?;
        if reply.status == 200 && self.form.set(Form::Plain).is_ok() {
            tracing::info!(
                "the judge refuses `response_format` or `temperature`, so it gets neither"
            );
        }
        Ok(reply)
    }

    fn answers(&self) -> MutexGuard<'_, Answers> {
        lock(&self.answers)
    }
}
