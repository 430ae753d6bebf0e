//! Lines up a job's inputs with its first stack. Tensors match by name, and nothing is broadcast.

use std::{collections::HashMap, sync::Arc};

use aggplan_planner::{
    Count, Globs, Kind,
    language::{Input, Integers},
};
use itertools::Itertools;

use super::models::BASE;
use crate::{
    Arrangement, DType, Error, Program, Result,
    error::{JobOption, diagnostic, invalid, require},
    layout::{BandClass, Layout, Unsorted},
    source::{Content, Tensors},
    tensors::{Entry, MAX_VALUES, Part, View},
};

pub(super) enum Given<'j> {
    Absent,
    Number(f64),
    Data(View<'j>),
}

pub(super) struct Inputs<'j> {
    pub layout: Arc<Layout>,
    pub rows: u64,
    /// In the order of declaration.
    pub given: Vec<Given<'j>>,
    /// The input of which tensors may be carried.
    pub carrier: Option<usize>,
}

/// Which tensors stay out of the computation.
pub(super) struct Carrying {
    pub input: usize,
    pub integers: Option<Integers>,
    pub patterns: Vec<Globs>,
}

/// An input that has columns, with the tensors of one of its rows.
struct Wide<'s, 'j> {
    index: usize,
    source: &'s Tensors<'j>,
    has_many_rows: bool,
    row: Vec<RowTensor<'s>>,
}

#[derive(Clone)]
pub(super) struct RowTensor<'j> {
    pub name: &'j str,
    pub shape: &'j [usize],
    pub dtype: DType,
}

/// While the number of rows `is_estimate`, no input is held to it.
pub(super) fn align<'j>(
    program: &Program,
    carrying: &Carrying,
    contents: &[Option<Content<'j>>],
    is_estimate: bool,
) -> Result<Inputs<'j>> {
    let declared = program.inputs();
    let wides = wides(program, contents)?;
    let stack = &wides[0];
    // For each of those inputs, the dtype of each of the stack's tensors.
    let mut dtypes = Vec::new();
    for wide in &wides {
        let input = &declared[wide.index];
        dtypes.push(wide.dtypes_like(stack, input).map_err(|error| error.with_input(&input.name))?);
    }
    let carrier =
        wides.iter().position(|wide| wide.index == carrying.input && wide.source.are_named);
    // A band has one dtype in a result too.
    dtypes.extend(wides.iter().filter_map(|wide| wide.result_dtypes(stack)));
    let mut layout = layout(stack, &dtypes, carrier, carrying);
    // A header is a row's own too.
    if carrying.integers == Some(Integers::Base) {
        let base = wides.iter().find(|wide| declared[wide.index].name == BASE);
        layout.metadata = base.map(|base| base.source.metadata.clone()).unwrap_or_default();
    }
    let layout = Arc::new(layout);
    let mut views = HashMap::new();
    for (wide, dtypes) in wides.iter().zip(&dtypes) {
        views.insert(wide.index, wide.view(&layout, dtypes));
    }

    let rows = views[&stack.index].rows();
    let columns = layout.bands.last().map_or(0, |band| band.start.saturating_add(band.width));
    require!(rows > 0, "{}: there are no rows", stack.source.parts[0].name);
    require!(
        rows.saturating_mul(columns.max(1)) <= MAX_VALUES,
        "`{}` has more than 2^56 values",
        declared[stack.index].name
    );
    let mut given = Vec::new();
    for (index, input) in declared.iter().enumerate() {
        let of_input = |error: Error| error.with_input(&input.name);
        let own = match views.remove(&index) {
            Some(view) => Given::Data(view),
            None => without_columns(input, contents[index].as_ref()).map_err(of_input)?,
        };
        let may_have_any_rows = input.has_groups || is_estimate && input.kind.has_rows();
        if !may_have_any_rows && let Given::Data(view) = &own {
            check_rows(input, view, rows).map_err(of_input)?;
        }
        given.push(own);
    }
    Ok(Inputs { given, layout, rows, carrier: carrier.map(|carrier| wides[carrier].index) })
}

/// The inputs that have columns and are tensors, with the first stack first.
fn wides<'s, 'j>(
    program: &Program,
    contents: &'s [Option<Content<'j>>],
) -> Result<Vec<Wide<'s, 'j>>> {
    let first = program.first_stack();
    let name = &program.inputs()[first].name;
    match &contents[first] {
        Some(Content::Tensors(_)) => {}
        Some(_) => {
            let problem = invalid!(
                "`{name}` must be tensors or a table, such as .safetensors, .npy or .csv files"
            );
            return Err(problem.with_input(name));
        }
        None => {
            return Err(invalid!("the input `{name}` is missing; give its files").with_input(name));
        }
    }
    let others = (0..contents.len()).filter(|&index| index != first);
    let mut wides = Vec::new();
    for index in [first].into_iter().chain(others) {
        let input = &program.inputs()[index];
        if input.kind.has_columns()
            && let Some(Content::Tensors(source)) = &contents[index]
        {
            wides.push(
                Wide::new(index, input, source).map_err(|error| error.with_input(&input.name))?,
            );
        }
    }
    Ok(wides)
}

/// Sorts the stack's tensors into bands. `carrier` is the place in `dtypes` of the input that may carry some.
fn layout(
    stack: &Wide<'_, '_>,
    dtypes: &[Vec<DType>],
    carrier: Option<usize>,
    carrying: &Carrying,
) -> Layout {
    let mut tensors = Vec::new();
    for (at, tensor) in stack.row.iter().enumerate() {
        let is_carried = carrier.is_some_and(|carrier| {
            carrying.integers.is_some() && !dtypes[carrier][at].is_float()
                || carrying.patterns.iter().any(|it| it.matches(tensor.name))
        });
        let class =
            BandClass { is_carried, dtypes: dtypes.iter().map(|dtypes| dtypes[at]).collect() };
        tensors.push(Unsorted { name: tensor.name.into(), shape: tensor.shape.into(), class });
    }
    let layout = Layout::new(&tensors, !stack.has_many_rows, stack.source.metadata.clone());
    Layout { columns: stack.source.columns.clone(), ..layout }
}

fn without_columns<'j>(input: &Input, content: Option<&Content<'j>>) -> Result<Given<'j>> {
    Ok(match content {
        None => Given::Absent,
        Some(Content::Number(number)) => Given::Number(*number),
        Some(Content::Tensors(source)) => Given::Data(narrow(input, source.parts.clone())?),
        Some(Content::Table(_) | Content::Columns(_)) => unreachable!("an array stands in for it"),
    })
}

/// Refuses an input that has not as many rows as its kind needs, beside a stack of so many.
fn check_rows(input: &Input, view: &View<'_>, rows: u64) -> Result<()> {
    let expected = if input.kind.has_rows() { rows } else { 1 };
    if view.rows() == expected {
        return Ok(());
    }
    let needed = match input.kind {
        Kind::PerRow => format!("a value for each of {}", Count(rows).of("row")),
        kind if kind.has_columns() => Count(expected).of("row"),
        _ => Count(expected).of("value"),
    };
    let source = if view.parts.len() == 1 { &view.parts[0].name } else { "it" };
    Err(invalid!("`{}` needs {needed}, but {source} has {}", input.name, Count(view.rows())))
}

/// Whether the first axis of each of an input's parts is rows. If not, a part is one row.
pub(super) fn has_many_rows(input: &Input, source: &Tensors<'_>) -> Result<bool> {
    let has_many_rows = match source.arrangement {
        _ if input.has_groups => source.parts.len() == 1 && !source.are_named,
        _ if input.kind != Kind::Stack => false,
        Some(Arrangement::Stack) => false,
        Some(Arrangement::Concat) => true,
        None if source.parts.len() == 1 => true,
        None => {
            let problem = diagnostic!(
                "there are several .npy files; give ",
                JobOption::Stack,
                " if each is one row, or ",
                JobOption::Concat,
                " if each holds many rows"
            );
            return Err(Error::invalid(problem).with_input(&input.name));
        }
    };
    if has_many_rows && source.are_named {
        let problem = diagnostic!(
            format!("{}: a checkpoint is one row, so ", source.parts[0].name),
            JobOption::Concat,
            " does not apply"
        );
        return Err(Error::invalid(problem).with_input(&input.name));
    }
    Ok(has_many_rows)
}

/// The tensors of one row of a part.
pub(super) fn row_of<'s>(part: &'s Part<'_>, has_many_rows: bool) -> Result<Vec<RowTensor<'s>>> {
    require!(!part.entries.is_empty(), "{}: it has no tensors", part.name);
    if let Some(twice) = part.entries.iter().map(|entry| &entry.name).duplicates().next() {
        return Err(invalid!("{}: it has two tensors {twice:?}", part.name).with_tensor(twice));
    }
    let mut row = Vec::with_capacity(part.entries.len());
    for entry in part.entries.iter() {
        check_numeric(part, entry)?;
        let shape = match &entry.shape[..] {
            shape if !has_many_rows => shape,
            [_rows, shape @ ..] => shape,
            [] => {
                let problem = format!("{}: one number has no rows; use ", part.name);
                return Err(Error::invalid(diagnostic!(problem, JobOption::Stack)));
            }
        };
        row.push(RowTensor { name: &entry.name, shape, dtype: entry.dtype });
    }
    Ok(row)
}

/// Widens the dtypes of `row`, which started as those of the file `first`, to hold those of a part too.
fn widen(
    row: &mut [RowTensor<'_>],
    first: &str,
    part: &Part<'_>,
    has_many_rows: bool,
) -> Result<()> {
    let dtypes = dtypes_like(&part.name, &row_of(part, has_many_rows)?, first, row)?;
    for (tensor, dtype) in row.iter_mut().zip(dtypes) {
        let Some(widest) = tensor.dtype.widest(dtype) else {
            return Err(
                tensor.problem(&part.name, format!("is {dtype}, but {} in {first}", tensor.dtype))
            );
        };
        tensor.dtype = widest;
    }
    Ok(())
}

fn check_numeric(part: &Part<'_>, entry: &Entry) -> Result<()> {
    if entry.dtype == DType::String {
        let problem =
            invalid!("tensor {:?} holds strings, and a program takes numbers", entry.name);
        return Err(problem.within(&*part.name).with_tensor(&entry.name));
    }
    Ok(())
}

/// An input without columns, as a view of one column.
pub(super) fn narrow<'j>(input: &Input, parts: Arc<[Part<'j>]>) -> Result<View<'j>> {
    let name = &input.name;
    let Ok(part) = parts.iter().exactly_one() else {
        return Err(invalid!("`{name}` is a {} input, so it takes one file or array", input.kind));
    };
    let [entry] = &part.entries[..] else {
        return Err(invalid!(
            "{}: `{name}` must be one tensor, not {}",
            part.name,
            part.entries.len()
        ));
    };
    check_numeric(part, entry)?;
    let is_column = entry.shape.iter().skip(1).all(|&length| length == 1);
    require!(
        is_column,
        "{}: `{name}` must be one column of values, not of shape {:?}",
        part.name,
        entry.shape
    );
    let has_many_rows = !entry.shape.is_empty();
    let dtypes = vec![entry.dtype];
    Ok(View::new(parts, has_many_rows, Arc::new(Layout::single(&[])), dtypes))
}

impl<'s, 'j> Wide<'s, 'j> {
    /// Checks that all its parts have the same tensors.
    fn new(index: usize, input: &Input, source: &'s Tensors<'j>) -> Result<Self> {
        let parts = &source.parts;
        require!(!parts.is_empty(), "`{}` has no rows", input.name);
        let has_many_rows = has_many_rows(input, source)?;
        let mut row = row_of(&parts[0], has_many_rows)?;
        let distinct = parts.iter().enumerate().unique_by(|(_, part)| Arc::as_ptr(&part.entries));
        for (position, part) in distinct.skip(1) {
            let of_part = |error: Error| match has_many_rows {
                true => error,
                false => error.amended(|it| part.about_row(position as u64, it)),
            };
            widen(&mut row, &parts[0].name, part, has_many_rows).map_err(of_part)?;
        }
        Ok(Self { index, source, has_many_rows, row })
    }

    /// `dtypes` has one for each of the stack's tensors.
    fn view(&self, layout: &Arc<Layout>, dtypes: &[DType]) -> View<'j> {
        let of_bands =
            layout.bands.iter().map(|band| dtypes[layout.segments[band.segments.start].position]);
        View::new(self.source.parts.clone(), self.has_many_rows, layout.clone(), of_bands.collect())
    }

    /// The dtype that a result has for each of the stack's tensors, if that is not always the one that is read.
    fn result_dtypes(&self, stack: &Self) -> Option<Vec<DType>> {
        let distinct = self.source.parts.iter().unique_by(|part| Arc::as_ptr(&part.entries));
        let entries = distinct.flat_map(|part| part.entries.iter());
        entries.clone().find(|entry| entry.stands_for.is_some())?;
        let widest = entries
            .map(|entry| (&*entry.name, entry.result_dtype()))
            .into_grouping_map()
            .reduce(|one, _, other| one.widest(other).unwrap_or(one));
        Some(stack.row.iter().map(|it| widest.get(it.name).copied().unwrap_or(it.dtype)).collect())
    }

    fn dtypes_like(&self, stack: &Self, input: &Input) -> Result<Vec<DType>> {
        let mut row = self.row.clone();
        // An array has no name to match, so it can stand only for a lone tensor.
        let are_both_named = self.source.are_named && stack.source.are_named;
        if !are_both_named && let ([own], [lone]) = (&mut row[..], &stack.row[..]) {
            own.name = lone.name;
        }
        let own = &self.source.parts[0].name;
        let first = &stack.source.parts[0].name;
        require!(
            self.source.are_named == stack.source.are_named || row.len() + stack.row.len() == 2,
            "{own} cannot be `{}` for {first}: one is an array, and the other has several tensors",
            input.name
        );
        dtypes_like(&format!("{own} (`{}`)", input.name), &row, first, &stack.row)
    }
}

impl RowTensor<'_> {
    /// An error that says `what` of this tensor in a file.
    pub fn problem(&self, file: &str, what: String) -> Error {
        let noun =
            if self.name.is_empty() { "a row".into() } else { format!("tensor {:?}", self.name) };
        invalid!("{file}: {noun} {what}").with_tensor(self.name)
    }
}

/// The dtype in `row` of each tensor of `model`, if the two have the same names and shapes. They are
/// those of the files `file` and `first`.
pub(super) fn dtypes_like(
    file: &str,
    row: &[RowTensor<'_>],
    first: &str,
    model: &[RowTensor<'_>],
) -> Result<Vec<DType>> {
    let mut unmatched: HashMap<_, _> = row.iter().map(|tensor| (tensor.name, tensor)).collect();
    let mut dtypes = Vec::with_capacity(model.len());
    for wanted in model {
        let Some(found) = unmatched.remove(wanted.name) else {
            return Err(wanted.problem(file, format!("is missing, and {first} has it")));
        };
        if found.shape != wanted.shape {
            let what =
                format!("has the shape {:?}, but {:?} in {first}", found.shape, wanted.shape);
            return Err(found.problem(file, what));
        }
        dtypes.push(found.dtype);
    }
    match unmatched.into_values().min_by_key(|tensor| tensor.name) {
        Some(extra) => Err(extra.problem(file, format!("is not in {first}"))),
        None => Ok(dtypes),
    }
}
