//! Puts the rows of one tensor into the order of the result's vocabulary, in every model.
//!
//! The rows before the first that differs are read where they lie. The others go into a spool.

use std::collections::BTreeMap;

use aggplan_aggregators::{Buffer, internal::round_floats};

use super::{
    indexed,
    matrix::Matrix,
    merged::OwnIds,
    rules::{Origin, Rule},
};
use crate::{
    Error, Result,
    storage::Spool,
    tensors::{Entry, Tail},
};

/// What a model is to those that lack a token which it has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Base,
    Row,
    /// The model to keep from, which is asked last.
    Kept,
    /// Another input, or a row that is given a second time.
    Other,
}

/// One model's tensor.
pub(super) struct Holder<'h, 'j> {
    pub matrix: Matrix<'j>,
    pub ids: &'h OwnIds,
    pub role: Role,
}

impl Holder<'_, '_> {
    /// A tokenizer may have more tokens than its model has rows.
    pub fn row_of(&self, id: usize) -> Option<usize> {
        self.ids.get(id).filter(|&row| row < self.matrix.rows)
    }
}

pub(super) struct Alignment<'a, 'j> {
    pub holders: &'a [Holder<'a, 'j>],
    pub rules: &'a BTreeMap<usize, Rule>,
    pub donors: &'a [Matrix<'static>],
    pub tokens: usize,
    /// With the padding.
    pub rows: usize,
}

impl Alignment<'_, '_> {
    /// The entry that takes the place of a holder's. The spool will be the store `store` of its part.
    pub fn entry(&self, holder: &Holder<'_, '_>, spool: &mut Spool, store: usize) -> Result<Entry> {
        let own = holder.matrix.entry();
        let shape = indexed::shape_with(own, self.rows);
        let is_moved = |&id: &usize| self.kept_row(holder, id) != Some(id);
        let mut in_place = (0..self.tokens).find(is_moved).unwrap_or(self.tokens);
        if in_place == self.rows && shape == own.shape {
            return Ok(own.clone());
        }
        // In another encoding, the place of a value may depend on the shape.
        if !own.is_plain(own.dtype) {
            in_place = 0;
        }
        if in_place == self.rows {
            return Ok(Entry { shape, ..own.clone() });
        }
        // A tail has its values at their places in the whole tensor, so the spool may start with a hole.
        let start = (in_place * holder.matrix.width) as u64;
        let skipped_bytes = start * own.dtype.size() as u64;
        let offset = spool.len().saturating_sub(skipped_bytes);
        self.write(holder, in_place, spool, offset + skipped_bytes)?;
        let plain = Entry::new(&own.name, own.dtype, &shape)?;
        let entry = Entry { store, offset, stands_for: own.stands_for, ..plain };
        if in_place == 0 {
            return Ok(entry);
        }
        Ok(Entry { shape, tail: Some(Tail { start, entry }.into()), ..own.clone() })
    }

    /// The number of tokens that get zeros, since no model has them and no rule says otherwise.
    pub fn unowned(&self) -> usize {
        let is_owned = |id: usize| self.holders.iter().any(|it| it.row_of(id).is_some());
        let has_source =
            |id: usize| self.rules.get(&id).is_some_and(|it| !matches!(it.origin, Origin::Usual));
        (0..self.tokens).filter(|&id| !is_owned(id) && !has_source(id)).count()
    }

    /// The holder's own row for a token, unless a rule forces another.
    fn kept_row(&self, holder: &Holder<'_, '_>, id: usize) -> Option<usize> {
        if self.rules.get(&id).is_some_and(|rule| rule.force) { None } else { holder.row_of(id) }
    }

    /// Writes the rows from `first` on, at `offset`.
    fn write(
        &self,
        holder: &Holder<'_, '_>,
        first: usize,
        spool: &mut Spool,
        mut offset: u64,
    ) -> Result<()> {
        let Entry { name, dtype, .. } = holder.matrix.entry();
        let mut rounded = Buffer::default();
        let mut put = |row: &[f64]| {
            let bytes = rounded.reuse(row.len() * dtype.size());
            round_floats(row, *dtype, bytes).map_err(|unfit| {
                let problem = format!("{name:?} cannot take a row of another model: {unfit}");
                Error::Overflow(problem.into()).with_tensor(name)
            })?;
            spool.write_at(offset, bytes)?;
            offset += bytes.len() as u64;
            Ok::<_, Error>(())
        };
        let is_padded = self.rows > self.tokens;
        let mut row = vec![0.0; holder.matrix.width];
        let mut mean = row.clone();
        // The mean also needs the rows that stay in place.
        let first_read = if is_padded { 0 } else { first };
        for id in first_read..self.tokens {
            match self.kept_row(holder, id) {
                Some(own) => holder.matrix.read(own, &mut row)?,
                None => self.fill(id, &mut row)?,
            }
            if is_padded {
                add(&mut mean, &row);
            }
            if id >= first {
                put(&row)?;
            }
        }
        divide(&mut mean, self.tokens);
        (self.tokens..self.rows).try_for_each(|_| put(&mean))
    }

    /// The row of a token for a model that has none.
    fn fill(&self, id: usize, row: &mut [f64]) -> Result<()> {
        row.fill(0.0);
        match self.rules.get(&id).map_or(Origin::Usual, |rule| rule.origin) {
            Origin::Zero => Ok(()),
            Origin::Row { donor, id } => self.donors[donor].read(id, row),
            Origin::Usual => self.fill_from_owners(id, row),
        }
    }

    /// Turns zeros into the base's row, or else the mean of the rows that have the token.
    fn fill_from_owners(&self, id: usize, row: &mut [f64]) -> Result<()> {
        let mut owned = row.to_vec();
        for role in [Role::Base, Role::Row, Role::Kept] {
            let mut owners = 0;
            for holder in self.holders {
                if holder.role == role
                    && holder.matrix.width == row.len()
                    && let Some(own) = holder.row_of(id)
                {
                    holder.matrix.read(own, &mut owned)?;
                    add(row, &owned);
                    owners += 1;
                }
            }
            if owners > 0 {
                divide(row, owners);
                break;
            }
        }
        Ok(())
    }
}

fn add(sums: &mut [f64], row: &[f64]) {
    for (sum, value) in sums.iter_mut().zip(row) {
        *sum += value;
    }
}

fn divide(sums: &mut [f64], count: usize) {
    for sum in sums {
        *sum /= count as f64;
    }
}
