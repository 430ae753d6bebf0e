//! What is known while the terms of a program are turned into nodes, one after the other.

use itertools::Itertools;

use super::{BindError, Bindings, Normalizer};
use crate::{
    Extra, NodeId, Number,
    language::{Grain, Program, Question, Term, What},
};

const MOST_GROUPS: f64 = (1 << 30) as f64;

/// A term's node, and the extra axis that the term has even if the node does not vary along it.
#[derive(Clone, Copy)]
pub(super) struct BoundTerm {
    pub node: NodeId,
    pub extra: Option<Extra>,
}

/// Something missing is an error only if a goal turns out to need it.
pub(super) type Lazy<T = BoundTerm> = Result<T, BindError>;

pub(super) struct Binder<'b> {
    pub program: &'b Program,
    pub bindings: &'b Bindings,
    pub to: Normalizer,
    /// One for each term so far.
    pub values: Vec<Lazy>,
    pub warnings: Vec<String>,
    /// For each term, how finely it varies along the columns.
    pub grains: Vec<Grain>,
}

pub(super) fn unset(term: &Term) -> BindError {
    BindError::Unset(term.name.clone().unwrap_or("a value".into()))
}

/// A message, after the term's file and line if it has them.
pub(super) fn placed(term: &Term, message: &str) -> String {
    match &term.place {
        Some(place) => format!("{place}: {message}"),
        None => message.into(),
    }
}

/// A term without an extra axis.
pub(super) fn plain(node: NodeId) -> BoundTerm {
    BoundTerm { node, extra: None }
}

impl<'b> Binder<'b> {
    pub fn new(program: &'b Program, bindings: &'b Bindings) -> Self {
        Self {
            program,
            bindings,
            to: Normalizer::default(),
            values: Vec::new(),
            warnings: Vec::new(),
            grains: program.grains(),
        }
    }

    /// Whether the term that is being bound has one number for each tensor.
    pub fn is_for_each_tensor(&self) -> bool {
        self.grains[self.values.len()] == Grain::Tensor
    }

    /// Whether the branches and loops around a term run.
    pub fn reaches(&self, term: &Term) -> bool {
        term.guard.is_none_or(|guard| self.values[guard].is_ok())
    }

    /// The value of a term that is a constant.
    pub fn constant(&self, value: &Lazy) -> Option<f64> {
        self.to.graph.constant(value.as_ref().ok()?.node)
    }

    /// The extra axis that a term makes, or else the one that its operands agree on.
    pub fn extra(
        &self,
        term: &Term,
        extras: impl Iterator<Item = Option<Extra>>,
    ) -> Lazy<Option<Extra>> {
        let refused = |what: String| BindError::Requirement(placed(term, &what));
        let Some(groups) = term.groups else {
            return self.agreed(term, extras);
        };
        match self.to.graph.constant(self.values[groups].clone()?.node) {
            Some(0.0)
                if matches!(self.program.terms[groups].what, What::Question(Question::Groups)) =>
            {
                Ok(None)
            }
            Some(count @ 1.0..=MOST_GROUPS) if count.fract() == 0.0 => {
                Ok(Some(Extra::Groups(count as u64)))
            }
            Some(count) => Err(refused(format!(
                "the number of groups must be whole and from 1 to 2^30, not {}",
                Number::from(count)
            ))),
            None => Err(BindError::NotConstant(placed(term, "the number of groups"))),
        }
    }

    /// The one extra axis of some operands of a term.
    pub fn agreed(
        &self,
        term: &Term,
        extras: impl Iterator<Item = Option<Extra>>,
    ) -> Lazy<Option<Extra>> {
        let extras = extras.flatten().unique().collect_vec();
        let name =
            |list: Option<usize>| list.map_or("range", |it| &self.program.parameters[it].name);
        let values = match extras[..] {
            [] | [_] => return Ok(extras.first().copied()),
            [Extra::List { parameter: one, .. }, Extra::List { parameter: other, .. }, ..]
                if one != other =>
            {
                format!("the lists `{}` and `{}`", name(one), name(other))
            }
            [Extra::List { parameter: None, groups: None, .. }, ..] => {
                format!("ranges of {}", extras.iter().map(|it| it.length()).join(" and "))
            }
            _ => {
                format!("values with {} groups", extras.iter().map(|it| it.length()).join(" and "))
            }
        };
        Err(BindError::Requirement(placed(term, &format!("{values} cannot be combined"))))
    }
}
