//! Some clients join the fragments of a chat reply by their `index`. Others keep choices and calls in
//! lists, in the order that they come, and take the index for a position. A call is accepted only
//! where both give the same.

use super::Assembled;
use crate::plugins::record::LIST;
use crate::session::Uninspected;

#[derive(Default)]
pub(super) struct Numbering {
    /// OpenAI's stream helper skips a chunk that does not say it is one, so those count apart.
    labelled: Choices,
    unlabelled: Choices,
    is_labelled: bool,
    chunks: u64,
}

#[derive(Default)]
struct Choices {
    /// Those whose position is their index.
    in_order: Vec<Choice>,
    has_gap: bool,
    has_calls: bool,
}

#[derive(Default)]
struct Choice {
    /// The latest chunk that had it.
    chunk: u64,
    /// How many indices its calls have taken.
    indices: u64,
    has_unnumbered: bool,
}

impl Numbering {
    pub(super) fn begin_chunk(&mut self, is_labelled: bool) {
        self.is_labelled = is_labelled;
        self.chunks += 1;
    }

    /// Notes that the chunk has this choice, with entries of `tool_calls` at these indices.
    pub(super) fn note(
        &mut self,
        number: u64,
        has_calls: bool,
        indices: impl Iterator<Item = Assembled<Option<u64>>>,
    ) -> Assembled {
        let (choices, others) = match self.is_labelled {
            true => (&mut self.labelled, &self.unlabelled),
            false => (&mut self.unlabelled, &self.labelled),
        };
        choices.has_calls |= has_calls;
        require(!(choices.has_calls && others.has_calls))?;
        let is_any_call = choices.has_calls;
        let Some(choice) = choices.at(number) else {
            return require(!has_calls);
        };
        // Of a choice that is twice in the first chunk, the helper keeps only the second.
        let is_again = std::mem::replace(&mut choice.chunk, self.chunks) == self.chunks;
        require(!(is_again && is_any_call))?;
        for index in indices {
            match index? {
                Some(index) => {
                    require(index <= choice.indices)?;
                    choice.indices = choice.indices.max(index + 1);
                }
                None => choice.has_unnumbered = true,
            }
            require(!(choice.has_unnumbered && choice.indices > 0))?;
        }
        Ok(())
    }
}

impl Choices {
    fn at(&mut self, number: u64) -> Option<&mut Choice> {
        let number = usize::try_from(number).unwrap_or(usize::MAX);
        self.has_gap |= number > self.in_order.len() || number >= LIST;
        if number == self.in_order.len() && !self.has_gap {
            self.in_order.push(Choice::default());
        }
        self.in_order.get_mut(number)
    }
}

fn require(is_clear: bool) -> Assembled {
    is_clear.then_some(()).ok_or(Uninspected::Malformed)
}
