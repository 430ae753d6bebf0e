//! `fedsql_group_by`: columns of keys, and nested aggregators of the other columns for each key.

use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec, vec::Vec};

use super::errors::takes_no_rows;
use crate::{
    Accumulator, Aggregator, Buffer, DType, Description, Factory, Intrinsic, Registry, Result,
    StateReader, StateWriter, Tensor, Tile, Unrounded, accumulator::match_specs, error::require,
};

pub(crate) const GROUP_BY: &str = "fedsql_group_by";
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
                && it.inputs.len() == 1
                && it.outputs.len() == 1),
            "`{GROUP_BY}` nests only `GoogleSQL:` intrinsics of one column"
        );
        let least_rows = intrinsic.number(LEAST_ROWS).map(libm::round);
        let known_parameters = if least_rows.is_some() { 1 } else { 0 };
        require!(
            parameters.len() == known_parameters && least_rows.is_none_or(|it| it >= 1.0),
            "the only parameter of `{GROUP_BY}` is `{LEAST_ROWS}`, which must be 1 or more"
        );
        let least_rows = least_rows.map(|it| it as u64);
        Ok(Box::new(Groups::new(Arc::new(intrinsic.clone()), registry, least_rows)?))
    }
}

struct Groups {
    intrinsic: Arc<Intrinsic>,
    registry: Registry,
    least_rows: Option<u64>,
    /// The position of each key in `groups`.
    numbers: BTreeMap<Key, usize>,
    /// In order of first appearance.
    groups: Vec<Group>,
    nested: Vec<Aggregator>,
}

struct Group {
    key: Key,
    /// Counted only up to `least_rows`.
    rows: u64,
}

/// The same on every machine and in every release, since parts may meet again.
fn hash(key: &Key) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for field in key.iter() {
        hasher.update(field);
    }
    hasher.finalize().wrapping_mul(0x9e37_79b1).rotate_left(16)
}

impl Groups {
    fn new(
        intrinsic: Arc<Intrinsic>,
        registry: &Registry,
        least_rows: Option<u64>,
    ) -> Result<Self> {
        let nested = intrinsic.nested.iter().map(|nested| registry.create(nested.clone()));
        let nested = nested.collect::<Result<_>>()?;
        Ok(Self {
            intrinsic,
            registry: registry.clone(),
            least_rows,
            numbers: BTreeMap::new(),
            groups: Vec::new(),
            nested,
        })
    }

    /// Counts rows for a key, and returns the number of its group.
    fn count(&mut self, key: Key, rows: u64) -> usize {
        let number = *self.numbers.entry(key).or_insert_with_key(|key| {
            self.groups.push(Group { key: key.clone(), rows: 0 });
            self.groups.len() - 1
        });
        let group = &mut self.groups[number];
        group.rows = group.rows.saturating_add(rows).min(self.least_rows.unwrap_or(0));
        number
    }

    /// Takes in these groups of another, in this order.
    fn take(&mut self, other: &Self, taken: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut numbers = vec![None; other.groups.len()];
        for number in taken {
            let Group { key, rows } = &other.groups[number];
            numbers[number] = Some(self.count(key.clone(), *rows));
        }
        for (own, other) in self.nested.iter_mut().zip(&other.nested) {
            own.merge_groups(other, &numbers)?;
        }
        Ok(())
    }

    /// A copy with only these groups, in this order.
    fn only(&self, numbers: Vec<usize>) -> Result<Self> {
        let mut part = Self::new(self.intrinsic.clone(), &self.registry, self.least_rows)?;
        part.take(self, numbers)?;
        Ok(part)
    }

    /// The columns of keys that have names, and then the results of the nested aggregators.
    fn columns(&self) -> Result<Vec<Tensor>> {
        let shape = [self.groups.len()];
        let mut columns = Vec::new();
        for (at, spec) in self.intrinsic.outputs.iter().enumerate() {
            if spec.name.is_empty() {
                continue;
            }
            let fields: Vec<&[u8]> = self.groups.iter().map(|group| &*group.key[at]).collect();
            let column = if spec.dtype == DType::String {
                Tensor::of_strings(&shape, &fields)
            } else {
                let mut data = Buffer::default();
                data.reuse(fields.len() * spec.dtype.size()).copy_from_slice(&fields.concat());
                Tensor::from_buffer(spec.dtype, &shape, data)
            };
            columns.push(column?.named(&spec.name));
        }
        for nested in &self.nested {
            columns.extend(nested.reported()?);
        }
        Ok(columns)
    }

    fn load_key(&self, state: &mut StateReader<'_>) -> Result<Key> {
        let mut fields = Vec::new();
        for spec in &self.intrinsic.inputs {
            let field = state.bytes()?;
            require!(
                spec.dtype == DType::String || field.len() == spec.dtype.size(),
                "the state holds a key that is no {}",
                spec.dtype
            );
            fields.push(field.into());
        }
        Ok(fields.into())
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
        for (nested, &values) in self.nested.iter().zip(values) {
            nested.validate(&[&groups, values])?;
        }
        Ok(())
    }

    fn fold_tensors(&mut self, tensors: &[&Tensor]) {
        let (keys, values) = tensors.split_at(self.intrinsic.inputs.len());
        let mut keys: Vec<_> = keys.iter().map(|column| column.elements()).collect();
        let rows = tensors[0].elements().len();
        let mut groups = Vec::with_capacity(rows);
        for _ in 0..rows {
            let key = keys.iter_mut().filter_map(Iterator::next).map(Box::from).collect();
            groups.push(self.count(key, 1) as i64);
        }
        let groups = Tensor::new(tensors[0].shape(), &groups).expect("there is one for each row");
        for (nested, &values) in self.nested.iter_mut().zip(values) {
            nested.accumulate(&[&groups, values]).expect("the values were validated");
        }
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        self.take(later, 0..later.groups.len())
    }

    fn partition(&self, parts: usize) -> Result<Vec<Box<dyn Accumulator>>> {
        let mut members = vec![Vec::new(); parts];
        for (number, group) in self.groups.iter().enumerate() {
            members[hash(&group.key) as usize % parts].push(number);
        }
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
        let mut kept = Vec::new();
        for (number, group) in self.groups.iter().enumerate() {
            if group.rows >= least {
                kept.push((hash(&group.key), &group.key, number));
            }
        }
        kept.sort_unstable();
        let numbers = kept.into_iter().map(|(_, _, number)| number).collect();
        Some(self.only(numbers).and_then(|kept| kept.columns()))
    }

    fn reset(&mut self) {
        self.numbers = BTreeMap::new();
        self.groups = Vec::new();
        for nested in &mut self.nested {
            nested.reset();
        }
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.groups.len() as u64);
        for group in &self.groups {
            for field in group.key.iter() {
                state.bytes(field);
            }
            state.count(group.rows);
        }
        for nested in &self.nested {
            state.bytes(&nested.serialize());
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for number in 0..state.count()? {
            let key = self.load_key(state)?;
            let rows = state.count()?;
            require!(self.count(key, rows) as u64 == number, "the state holds a key twice");
        }
        let numbers: Vec<_> = (0..self.groups.len()).map(Some).collect();
        for nested in &mut self.nested {
            let saved = self.registry.deserialize(nested.intrinsic().clone(), state.bytes()?)?;
            nested.merge_groups(&saved, &numbers)?;
        }
        Ok(())
    }
}
