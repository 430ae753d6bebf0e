//! How each value of a graph depends on the values of its inputs, within one tensor.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{Binary, Fold, Graph, NodeId, Op, Slot, Unary, language::uri};

/// How much of the base model a linear value holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Share {
    Known(f64),
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Linearity {
    Zero,
    /// The same in all columns of a tensor, as any value without columns is.
    Even,
    /// A sum of the inputs, each times an even factor.
    Linear(Share),
    /// The element-wise product of two linear values without a base, whose sum is their inner product.
    Product,
    Other,
}

impl Share {
    const NONE: Self = Self::Known(0.0);

    pub fn of_inputs(has_base: bool) -> Self {
        Self::Known(has_base.into())
    }

    /// The factor is nothing if the data decide it.
    fn times(self, factor: Option<f64>) -> Self {
        match (self, factor) {
            _ if self == Self::NONE => self,
            (Self::Known(share), Some(factor)) => Self::Known(share * factor),
            _ => Self::Unknown,
        }
    }
}

impl Linearity {
    pub fn is_even(self) -> bool {
        matches!(self, Self::Zero | Self::Even)
    }

    /// Nothing, if it is not linear.
    pub fn share(self) -> Option<Share> {
        match self {
            Self::Zero => Some(Share::NONE),
            Self::Linear(share) => Some(share),
            _ => None,
        }
    }

    /// Whether it is linear, and has nothing of a base.
    pub fn is_change(self) -> bool {
        self.share() == Some(Share::NONE)
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(other.times(Some(-1.0)))
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Linear(Share::Known(one)), Self::Linear(Share::Known(other))) => {
                Self::Linear(Share::Known(one + other))
            }
            (Self::Linear(_), Self::Linear(_)) => Self::Linear(Share::Unknown),
            (Self::Zero, only) | (only, Self::Zero) => only,
            _ => self.or(other),
        }
    }

    fn times(self, factor: Option<f64>) -> Self {
        match self {
            Self::Linear(share) => Self::Linear(share.times(factor)),
            // The factor may be infinite.
            Self::Zero if factor.is_none() => Self::Even,
            _ => self,
        }
    }

    /// That of a value which is one of the two.
    fn or(self, other: Self) -> Self {
        match (self.share(), other.share()) {
            _ if self == other => self,
            _ if self.is_even() && other.is_even() => Self::Even,
            (Some(one), Some(other)) if one == other => Self::Linear(one),
            (Some(_), Some(_)) => Self::Linear(Share::Unknown),
            _ => Self::Other,
        }
    }
}

/// `has_base` says that every input with columns is a base model and a change.
pub(super) fn of_nodes(graph: &Graph, has_base: bool) -> Vec<Linearity> {
    let mut slots = BTreeMap::<Slot, Linearity>::new();
    // What the end of an iteration leaves in a slot changes what is made of it in the next.
    loop {
        let known = slots.clone();
        let mut all = Vec::new();
        for id in graph.ids() {
            let operand = graph.operands(id).next().map(|operand| all[operand]);
            let own = match (&graph[id].op, operand) {
                _ if graph.constant(id) == Some(0.0) => Linearity::Zero,
                _ if !graph[id].kind.has_columns() => Linearity::Even,
                (Op::Input(_), _) => Linearity::Linear(Share::of_inputs(has_base)),
                (&(Op::Enter(slot) | Op::Next(slot)), Some(stored)) => {
                    *slots.entry(slot).and_modify(|old| *old = old.or(stored)).or_insert(stored)
                }
                (&(Op::Carried(slot) | Op::Exit(slot)), _) => {
                    // A slot's `Enter` comes after its body, but what it takes comes before.
                    let first = || {
                        let enter = graph.ids().find(|&it| graph[it].op == Op::Enter(slot))?;
                        all.get(graph.operands(enter).next()?).copied()
                    };
                    slots.get(&slot).copied().or_else(first).unwrap_or(Linearity::Zero)
                }
                _ => of_operation(graph, id, &all),
            };
            all.push(own);
        }
        if slots == known {
            return all;
        }
    }
}

/// That of a node with columns, given those of the nodes before it.
fn of_operation(graph: &Graph, id: NodeId, earlier: &[Linearity]) -> Linearity {
    let operands = graph.operands(id).collect_vec();
    let of = |operand: NodeId| earlier[operand];
    let scaled = |value: Linearity, factor: NodeId| value.times(graph.constant(factor));
    match (&graph[id].op, &operands[..]) {
        (Op::Index | Op::Random | Op::Gaussian(_) | Op::UpTo | Op::AlongLines(_), _) => {
            Linearity::Other
        }
        (Op::ScatterColumns | Op::Product | Op::AcrossExtra { .. }, _) => Linearity::Other,
        (Op::Spread | Op::Gather | Op::Scatter | Op::Output(_), &[value]) => of(value),
        _ if operands.iter().all(|&operand| of(operand).is_even()) => Linearity::Even,
        (Op::Unary(Unary::Negate), &[value]) => of(value).times(Some(-1.0)),
        (Op::Binary(Binary::Add), &[left, right]) => of(left).plus(of(right)),
        (Op::Binary(Binary::Subtract), &[left, right]) => of(left).minus(of(right)),
        (Op::Binary(Binary::Multiply), &[factor, value] | &[value, factor])
            if of(factor).is_even() =>
        {
            scaled(of(value), factor)
        }
        (Op::Binary(Binary::Multiply), &[left, right])
            if of(left).is_change() && of(right).is_change() =>
        {
            Linearity::Product
        }
        (Op::Binary(Binary::Divide), &[value, divisor]) if of(divisor).is_even() => {
            of(value).times(graph.constant(divisor).map(f64::recip))
        }
        (Op::Binary(Binary::Power), &[value, exponent])
            if of(value).is_change() && graph.constant(exponent) == Some(2.0) =>
        {
            Linearity::Product
        }
        (Op::ShiftScale, &[rows, shift, factor]) => scaled(of(rows).minus(of(shift)), factor),
        (Op::Where, &[condition, yes, no]) if of(condition).is_even() => of(yes).or(of(no)),
        (Op::AlongExtra(Fold::Sum), &[value]) => of(value).times(None),
        (Op::AcrossRows { uri, .. }, &[values, ref others @ ..])
            if others.iter().all(|&other| of(other).is_even()) =>
        {
            match uri.as_str() {
                uri::MEAN | uri::WEIGHTED_MEAN | uri::EXACT_MEAN | uri::LAST => of(values),
                uri::SUM | uri::EXACT_SUM => of(values).times(None),
                _ => Linearity::Other,
            }
        }
        _ => Linearity::Other,
    }
}
