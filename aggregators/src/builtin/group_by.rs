//! `fedsql_group_by`: columns of keys, and nested aggregators of the other columns for each key.

use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec, vec::Vec};

use super::{GROUP_BY, takes_no_rows};
use crate::{
    Accumulator, Aggregator, Buffer, DType, Description, Factory, Intrinsic, Registry, Result,
    StateReader, StateWriter, Tensor, Tile, Unrounded,
    accumulator::match_specs,
    error::{invalid, require},
};

const LEAST_ROWS: &str = "min_contributors_to_group";

/// The bytes of a group's value in each column of keys.
type Key = Arc<[Box<[u8]>]>;

pub(super) struct GroupBy;

impl Factory for GroupBy {
    fn describe(&self, _: &Intrinsic, _rows: u64) -> Result<Description> {
        Err(takes_no_rows(GROUP_BY))
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let Intrinsic { inputs, outputs, parameters, nested, .. } = intrinsic;
        require!(
            !inputs.is_empty() || !nested.is_empty(),
            "`{GROUP_BY}` needs a column of keys or of values"
        );
        require!(
            inputs.iter().map(|spec| spec.dtype).eq(outputs.iter().map(|spec| spec.dtype)),
            "`{GROUP_BY}` needs an output of the same dtype for each key"
        );
        require!(
            inputs.iter().chain(outputs).all(|spec| spec.shape == [None]),
            "each key of `{GROUP_BY}` must be a column"
        );
        require!(
            nested.iter().all(|it| it.uri.starts_with("GoogleSQL:")
                && (it.inputs.len(), it.outputs.len()) == (1, 1)),
            "`{GROUP_BY}` nests only `GoogleSQL:` intrinsics of one column"
        );
        let least_rows = intrinsic.number(LEAST_ROWS).map(libm::round);
        require!(
            parameters.len() == usize::from(least_rows.is_some())
                && least_rows.is_none_or(|it| it >= 1.0),
            "the only parameter of `{GROUP_BY}` is `{LEAST_ROWS}`, which must be 1 or more"
        );
        let groups = Groups {
            intrinsic: Arc::new(intrinsic.clone()),
            registry: registry.clone(),
            least_rows: least_rows.map(|it| it as u64),
            numbers: BTreeMap::new(),
            keys: Vec::new(),
            nested: Vec::new(),
        };
        Ok(Box::new(groups.empty_like()?))
    }
}

struct Groups {
    intrinsic: Arc<Intrinsic>,
    registry: Registry,
    least_rows: Option<u64>,
    numbers: BTreeMap<Key, usize>,
    /// In order of first appearance, each with its rows up to `least_rows`.
    keys: Vec<(Key, u64)>,
    nested: Vec<Aggregator>,
}

/// The same on every machine and in every release, since parts may meet again.
fn hash(key: &Key) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    key.iter().for_each(|field| hasher.update(field));
    hasher.finalize().wrapping_mul(0x9e37_79b1).rotate_left(16)
}

impl Groups {
    fn empty_like(&self) -> Result<Self> {
        let nested =
            self.intrinsic.nested.iter().map(|nested| self.registry.create(nested.clone()));
        let (intrinsic, registry, nested) =
            (self.intrinsic.clone(), self.registry.clone(), nested.collect::<Result<_>>()?);
        Ok(Self {
            intrinsic,
            registry,
            numbers: BTreeMap::new(),
            keys: Vec::new(),
            nested,
            ..*self
        })
    }

    /// Counts rows for a key, and returns its group.
    fn count(&mut self, key: Key, rows: u64) -> usize {
        let number = *self.numbers.entry(key).or_insert_with_key(|key| {
            self.keys.push((key.clone(), 0));
            self.keys.len() - 1
        });
        self.keys[number].1 =
            self.keys[number].1.saturating_add(rows).min(self.least_rows.unwrap_or(0));
        number
    }

    /// Takes in these groups of another, in this order.
    fn take(&mut self, other: &Self, groups: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut numbers = vec![None; other.keys.len()];
        for group in groups {
            numbers[group] = Some(self.count(other.keys[group].0.clone(), other.keys[group].1));
        }
        self.nested
            .iter_mut()
            .zip(&other.nested)
            .try_for_each(|(own, other)| own.merge_groups(other, &numbers))
    }

    fn only(&self, groups: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut part = self.empty_like()?;
        part.take(self, groups).map(|()| part)
    }

    fn columns(&self) -> Result<Vec<Tensor>> {
        let mut columns = Vec::new();
        for (at, spec) in
            self.intrinsic.outputs.iter().enumerate().filter(|(_, spec)| !spec.name.is_empty())
        {
            let (fields, shape): (Vec<&[u8]>, _) =
                (self.keys.iter().map(|(key, _)| &*key[at]).collect(), [self.keys.len()]);
            let column = if spec.dtype == DType::String {
                Tensor::of_strings(&shape, &fields)
            } else {
                let mut data = Buffer::default();
                data.reuse(fields.len() * spec.dtype.size()).copy_from_slice(&fields.concat());
                Tensor::from_buffer(spec.dtype, &shape, data)
            };
            columns.push(column?.named(&spec.name));
        }
        self.nested
            .iter()
            .try_for_each(|nested| nested.reported().map(|values| columns.extend(values)))?;
        Ok(columns)
    }
}

impl Accumulator for Groups {
    fn validate(&self, _: &[Tile<'_>]) -> Result<()> {
        Err(takes_no_rows(GROUP_BY))
    }

    fn fold(&mut self, _: &[Tile<'_>]) {}

    fn validate_tensors(&self, intrinsic: &Intrinsic, tensors: &[&Tensor]) -> Result<()> {
        match_specs(intrinsic, tensors)?;
        require!(
            tensors.iter().all(|it| it.shape() == tensors[0].shape()),
            "the columns for `{GROUP_BY}` differ in length"
        );
        let groups = Tensor::new(tensors[0].shape(), &vec![0i64; tensors[0].elements().len()])?;
        let values = &tensors[intrinsic.inputs.len()..];
        self.nested
            .iter()
            .zip(values)
            .try_for_each(|(nested, &values)| nested.validate(&[&groups, values]))
    }

    fn fold_tensors(&mut self, tensors: &[&Tensor]) {
        let (keys, values) = tensors.split_at(self.intrinsic.inputs.len());
        let mut keys: Vec<_> = keys.iter().map(|column| column.elements()).collect();
        let rows = 0..tensors[0].elements().len();
        let groups = rows.map(|_| {
            self.count(keys.iter_mut().filter_map(Iterator::next).map(Box::from).collect(), 1)
                as i64
        });
        let groups = Tensor::new(tensors[0].shape(), &groups.collect::<Vec<_>>())
            .expect("there is one for each row");
        for (nested, &values) in self.nested.iter_mut().zip(values) {
            nested.accumulate(&[&groups, values]).expect("the values were validated");
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        self.take(later, 0..later.keys.len())
    }

    fn partition(&self, parts: usize) -> Result<Vec<Box<dyn Accumulator>>> {
        let mut members = vec![Vec::new(); parts];
        self.keys
            .iter()
            .zip(0..)
            .for_each(|((key, _), group)| members[hash(key) as usize % parts].push(group));
        members
            .into_iter()
            .map(|groups| Ok(Box::new(self.only(groups)?) as Box<dyn Accumulator>))
            .collect()
    }

    fn finish(&self, _: &mut [Unrounded]) -> Result<()> {
        Err(takes_no_rows(GROUP_BY))
    }

    fn report(&self) -> Option<Result<Vec<Tensor>>> {
        let Some(least) = self.least_rows else { return Some(self.columns()) };
        // The order of appearance could tell who sent a key.
        let mut kept: Vec<_> =
            (0..self.keys.len()).filter(|&group| self.keys[group].1 >= least).collect();
        kept.sort_by_cached_key(|&group| (hash(&self.keys[group].0), &self.keys[group].0));
        Some(self.only(kept).and_then(|kept| kept.columns()))
    }

    fn reset(&mut self) {
        (self.numbers, self.keys) = Default::default();
        self.nested.iter_mut().for_each(Aggregator::reset);
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.keys.len() as u64);
        for (key, rows) in &self.keys {
            key.iter().for_each(|field| state.bytes(field));
            state.count(*rows);
        }
        self.nested.iter().for_each(|nested| state.bytes(&nested.serialize()));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for group in 0..state.count()? {
            let key = self.intrinsic.inputs.iter().map(|spec| match state.bytes()? {
                field if spec.dtype == DType::String || field.len() == spec.dtype.size() => {
                    Ok(field.into())
                }
                _ => Err(invalid!("the state holds a key that is no {}", spec.dtype)),
            });
            let key = key.collect::<Result<_>>()?;
            require!(
                self.count(key, state.count()?) as u64 == group,
                "the state holds a key twice"
            );
        }
        let numbers: Vec<_> = (0..self.keys.len()).map(Some).collect();
        for nested in &mut self.nested {
            nested.merge_groups(
                &self.registry.deserialize(nested.intrinsic().clone(), state.bytes()?)?,
                &numbers,
            )?;
        }
        Ok(())
    }
}
