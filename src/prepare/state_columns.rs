//! Lines up the columns of a state with those of this round's table, by their names.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use aggplan_aggregators::Level;
use aggplan_planner::language::Input;
use itertools::Itertools;

use crate::{
    Error, Job, Result, Runtime, Tensor,
    error::{JobOption, diagnostic},
    source::Tensors,
    state::is_fed_back,
    storage::allocate,
    table::Feed,
    tensors::{Part, PartReader},
};

/// Gives the state among the `inputs` the order of the table's columns. Returns the bytes of the copies that it makes.
pub(super) fn line_up(
    runtime: &Runtime,
    job: &Job<'_>,
    table: &Feed,
    inputs: &mut BTreeMap<String, Tensors<'_>>,
) -> Result<u64> {
    let Some(state) = &job.state else { return Ok(0) };
    let of_state = state.columns()?;
    let of_table = table.names(&table.projection.stack);
    let has_columns =
        |input: &&Input| input.kind.has_columns() && is_fed_back(&job.program, &input.name);
    let fed_back = job.program.inputs().iter().filter(has_columns).collect_vec();
    let has_names = !of_state.is_empty() && !of_table.is_empty();
    if fed_back.is_empty() || !has_names || *of_state == *of_table {
        return Ok(0);
    }
    let places = match places(&of_state, &of_table) {
        Err(_) if job.is_forced => return Ok(0),
        places => places.map_err(|error| error.within(table.name()))?,
    };
    let mut bytes = 0;
    for input in fed_back {
        if let Some(array) = inputs.get_mut(&input.name) {
            bytes += reorder(array, &places, runtime.0.registry.level())?;
        }
    }
    Ok(bytes)
}

/// For each of the table's columns, its place among those of the state.
fn places(of_state: &[String], of_table: &[String]) -> Result<Vec<usize>> {
    let exact: HashMap<_, _> = of_state.iter().zip(0..).collect();
    let by_lowercase = of_state.iter().map(|name| name.to_lowercase()).zip(0..).into_group_map();
    let mut places = Vec::new();
    for name in of_table {
        let alike = by_lowercase.get(&name.to_lowercase()).map(Vec::as_slice);
        match (exact.get(name), alike) {
            (Some(&place), _) | (None, Some(&[place])) => places.push(place),
            _ => return Err(misfit(format!("the state has no column {name:?}"))),
        }
    }
    if let Some(place) = places.iter().duplicates().next() {
        let name = &of_state[*place];
        return Err(misfit(format!("the table has the state's column {name:?} twice")));
    }
    if places.len() < of_state.len() {
        let lacking = (0..of_state.len()).find(|place| !places.contains(place));
        let name = &of_state[lacking.expect("there are fewer places than columns")];
        return Err(misfit(format!("the table lacks the state's column {name:?}")));
    }
    Ok(places)
}

fn misfit(problem: String) -> Error {
    Error::invalid(diagnostic!(
        problem,
        "; choose another ",
        JobOption::State,
        ", or give ",
        JobOption::Force,
        " to match the columns by position"
    ))
}

/// Replaces an array with a copy that has the columns at these places. Returns the bytes of the copy.
fn reorder(array: &mut Tensors<'_>, places: &[usize], level: Level) -> Result<u64> {
    let part = &array.parts[0];
    // Any other shape is refused when the inputs are lined up.
    let [entry] = &part.entries[..] else { return Ok(0) };
    if entry.shape.last() != Some(&places.len()) {
        return Ok(0);
    }
    let reader = PartReader::new(part, level);
    let size = entry.dtype.size();
    let mut stored_row = vec![0; places.len() * size];
    let mut values = allocate(entry.bytes())?;
    for (index, row) in values.chunks_mut(stored_row.len()).enumerate() {
        reader.bytes(entry, index * places.len(), &mut stored_row)?;
        for (value, &place) in row.chunks_mut(size).zip(places) {
            value.copy_from_slice(&stored_row[place * size..][..size]);
        }
    }
    reader.finish()?;
    let bytes = entry.bytes();
    let tensor = Tensor::from_buffer(entry.dtype, &entry.shape, values)?.named(&entry.name);
    array.parts = Arc::new([Part::of_tensors(&part.name, [tensor].into())]);
    Ok(bytes)
}
