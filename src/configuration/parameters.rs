//! The number of each parameter for each tensor and row, from the nearest level that has one.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    assembly::{Place, Placed},
    cast::{Cast, Member},
    methods::{Key, WEIGHT},
    schedule::Schedule,
    stage::Stage,
    yaml::{Document, Line},
};
use crate::{Param, Result, language::Parameter, param::Value};

pub(super) struct Parameters<'p> {
    document: &'p Document,
    stage: &'p Stage,
    casts: &'p [Cast<'p>],
    /// The tensors of floats, by their names in the result.
    tensors: BTreeMap<&'p str, Tensor<'p>>,
}

struct Tensor<'p> {
    place: &'p Place,
    /// Its name in the model of each row.
    own_names: Vec<&'p str>,
}

impl<'p> Parameters<'p> {
    pub fn new(
        document: &'p Document,
        stage: &'p Stage,
        casts: &'p [Cast<'p>],
        base: &'p [Placed<'p>],
        rows: &'p [Vec<Placed<'p>>],
    ) -> Self {
        let mut tensors = BTreeMap::new();
        let floats = |all: &'p [Placed<'p>]| all.iter().filter(|it| it.entry.dtype.is_float());
        for placed in floats(base).chain(rows.iter().flat_map(|row| floats(row))) {
            let own_names = vec![&*placed.name; rows.len()];
            tensors.entry(&*placed.name).or_insert(Tensor { place: &placed.place, own_names });
        }
        for (at, row) in rows.iter().enumerate() {
            for placed in floats(row) {
                let tensor = tensors.get_mut(&*placed.name).expect("it was added above");
                tensor.own_names[at] = &placed.entry.name;
            }
        }
        Self { document, stage, casts, tensors }
    }

    /// The value of the parameter that a key sets, with only the axes along which it varies.
    pub fn value(&self, key: &Key, declared: &Parameter) -> Result<Param> {
        let mut by_name = BTreeMap::new();
        for (&name, tensor) in &self.tensors {
            let cast = &self.casts[tensor.place.cast];
            let depth = tensor.place.depth;
            let mut numbers = Vec::new();
            if key.is_per_model {
                for (member, own_name) in cast.rows.iter().zip(&tensor.own_names) {
                    numbers.push(self.number(key, cast, Some(member), own_name, depth)?);
                }
            } else {
                numbers.push(self.number(key, cast, None, name, depth)?);
            }
            if numbers.iter().all_equal() {
                numbers.truncate(1);
            }
            by_name.insert(name.to_owned(), numbers);
        }
        Ok(match by_name.values().all_equal_value() {
            Ok(numbers) if numbers.len() == 1 => numbers[0].into(),
            Ok(numbers) => numbers.clone().into(),
            Err(_) if by_name.is_empty() => key.default.unwrap_or(1.0).into(),
            Err(_) if declared.kind.has_columns() => Param(Value::PerTensor(by_name.into())),
            Err(_) => {
                let problem = format!("`{}` must be the same for all tensors", key.name);
                return Err(self.document.mistake(self.line_of(key), problem));
            }
        })
    }

    /// The schedules of a key, from the nearest level to the top.
    fn levels(
        &self,
        key: &Key,
        cast: &'p Cast<'p>,
        member: Option<&Member<'p>>,
    ) -> impl Iterator<Item = &'p Schedule> {
        let outer = [&cast.slice.parameters, &cast.module.parameters, &self.stage.parameters];
        let all = member.and_then(|it| it.parameters).into_iter().chain(outer);
        all.filter_map(|schedules| schedules.get(key.name))
    }

    fn line_of(&self, key: &Key) -> Line {
        let mut all = self.casts.iter().flat_map(|cast| self.levels(key, cast, None));
        all.next().map_or(self.stage.line, |schedule| schedule.line)
    }

    fn number(
        &self,
        key: &Key,
        cast: &'p Cast<'p>,
        member: Option<&Member<'p>>,
        tensor: &str,
        depth: f64,
    ) -> Result<f64> {
        if member.is_some_and(|it| it.is_filler) {
            return Ok(if key.name == WEIGHT.name { 0.0 } else { key.default.unwrap_or(1.0) });
        }
        let written = self.levels(key, cast, member).find_map(|it| it.of_tensor(tensor, depth));
        if let Some(number) = written.or(key.default) {
            return Ok(number.min(key.most));
        }
        let name = key.name;
        let owner = member.map(|it| format!(" for {}", it.model.text)).unwrap_or_default();
        Err(match self.levels(key, cast, member).next() {
            Some(schedule) => self.document.mistake(
                schedule.line,
                format!(
                    "no filter of `{name}`{owner} fits {tensor:?}; add a `value` without a `filter`"
                ),
            ),
            None => self.document.mistake(
                member.map_or(self.stage.line, |it| it.model.line),
                format!("{} needs the parameter `{name}`{owner}", self.stage.method.name),
            ),
        })
    }
}
