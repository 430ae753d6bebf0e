//! What a job's parameters tell about its program, before the sizes of its inputs are known.

use itertools::Itertools;

use super::{
    BindError, Bindings,
    binder::{Binder, unset},
};
use crate::{
    Globs,
    language::{PatternSource, Patterns, Program, Question, Term, What},
};

/// Whether only the sizes or the names of a job's tensors give a term its value.
fn asks_about_data(what: &What) -> bool {
    matches!(
        what,
        What::Question(Question::Rows | Question::Size | Question::Groups)
            | What::TensorSize
            | What::Matches(_)
            | What::Kth { .. }
            | What::Matrix(_)
            | What::Top
            | What::LineSize
            | What::AlongLines(_)
            | What::WithinTensors(_)
    )
}

fn literal_patterns(what: &What) -> Option<&str> {
    match what {
        What::Matches(Patterns(PatternSource::Fixed(text)))
        | What::Carry(_, Patterns(PatternSource::Fixed(text))) => Some(text),
        _ => None,
    }
}

impl Program {
    /// Each `carry` that a job's parameters reach: its input, and its patterns. It takes no sizes from the bindings.
    #[doc(hidden)]
    pub fn carried_tensors(&self, bindings: &Bindings) -> Result<Vec<(usize, Globs)>, BindError> {
        let mut carried = Vec::new();
        for term in self.reached(bindings, |what| matches!(what, What::Carry(..))) {
            if let What::Carry(input, patterns) = &term.what {
                carried.push((*input, bindings.globs(self, patterns)?));
            }
        }
        Ok(carried)
    }

    /// Whether a job's parameters reach a `complete` of this input. It takes no sizes from the bindings.
    #[doc(hidden)]
    pub fn needs_complete_rows(&self, bindings: &Bindings, input: usize) -> bool {
        let reached = self.reached(bindings, |what| matches!(what, What::Complete(_)));
        reached.iter().any(|term| matches!(term.what, What::Complete(at) if at == input))
    }

    /// The patterns that stand in its text, where a job's parameters reach them.
    #[doc(hidden)]
    pub fn literal_patterns(&self, bindings: &Bindings) -> Vec<&str> {
        let reached = self.reached(bindings, |what| literal_patterns(what).is_some());
        reached.into_iter().filter_map(|term| literal_patterns(&term.what)).unique().collect()
    }

    /// The wanted terms that are reached whatever the sizes of a job's inputs.
    fn reached(&self, bindings: &Bindings, is_wanted: fn(&What) -> bool) -> Vec<&Term> {
        let Some(last) = self.terms.iter().rposition(|term| is_wanted(&term.what)) else {
            return Vec::new();
        };
        let mut binder = Binder::new(self, bindings);
        let mut reached = Vec::new();
        for term in &self.terms[..=last] {
            let is_reached = binder.reaches(term);
            if is_reached && is_wanted(&term.what) {
                reached.push(term);
            }
            let value = if is_reached && !asks_about_data(&term.what) {
                binder.term(term).flatten()
            } else {
                Err(unset(term))
            };
            binder.values.push(value);
        }
        reached
    }

    /// Finds the mistakes of a job that no data could mend. Of the sizes in the bindings, it trusts
    /// only the rows, and those only if it `knows_rows`.
    #[doc(hidden)]
    pub fn check(&self, bindings: &Bindings, knows_rows: bool) -> Result<(), BindError> {
        let mut binder = Binder::new(self, bindings);
        // For each term, whether it depends on a size that is not known yet.
        let mut is_open: Vec<bool> = Vec::new();
        for term in &self.terms {
            let is_known = knows_rows && matches!(term.what, What::Question(Question::Rows));
            let may_be_skipped = term.guard.is_some_and(|guard| is_open[guard]);
            let has_open_operand = term.operands.iter().chain(&term.groups).any(|&id| is_open[id]);
            let depends =
                asks_about_data(&term.what) && !is_known || may_be_skipped || has_open_operand;
            let bound = if binder.reaches(term) { binder.term(term) } else { Ok(Err(unset(term))) };
            let value = match bound {
                Ok(value) => value,
                Err(error @ (BindError::MissingParameter(_) | BindError::MissingInput(_)))
                    if !may_be_skipped =>
                {
                    return Err(error);
                }
                Err(error) if !depends => return Err(error),
                Err(_) => Err(unset(term)),
            };
            binder.values.push(value);
            is_open.push(depends);
        }
        Ok(())
    }
}
