//! Lines up a job's inputs with its first stack. Tensors match by name, and nothing is broadcast.

use std::{collections::HashMap, sync::Arc};

use aggplan_planner::{
    Count, Globs, Kind,
    language::{Input, Integers},
};
use itertools::Itertools;

use crate::{
    Arrangement, DType, Result,
    error::{invalid, require},
    layout::{BandClass, Layout, Unsorted},
    source::{Content, Tensors, value_table},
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
struct RowTensor<'j> {
    name: &'j str,
    shape: &'j [usize],
    dtype: DType,
}

/// While the number of rows `is_estimate`, no input is held to it.
pub(super) fn align<'j>(
    program: &crate::Program,
    carrying: &Carrying,
    contents: &[Option<Content<'j>>],
    is_estimate: bool,
    warnings: &mut Vec<String>,
) -> Result<Inputs<'j>> {
    let content = |index: usize| contents[index].as_ref();
    let (declared, first) = (program.inputs(), program.first_stack());
    let name = &declared[first].name;
    require!(content(first).is_some(), "the input `{name}` is missing; give its files");
    require!(
        matches!(content(first), Some(Content::Tensors(_))),
        "`{name}` must be tensors or a table, such as .safetensors, .npy or .csv files"
    );
    let mut wides = Vec::new();
    for index in [first].into_iter().chain((0..declared.len()).filter(|&index| index != first)) {
        if let (Some(Content::Tensors(source)), true) =
            (content(index), declared[index].kind.has_columns())
        {
            wides.push(Wide::new(index, &declared[index], source)?);
        }
    }
    let dtypes: Vec<_> = wides
        .iter()
        .map(|wide| wide.dtypes_like(&wides[0], &declared[wide.index]))
        .try_collect()?;
    let carrier =
        wides.iter().position(|wide| wide.index == carrying.input && wide.source.are_named);
    let tensors = wides[0].row.iter().enumerate().map(|(at, tensor)| {
        let is_carried = carrier.is_some_and(|carrier| {
            carrying.integers.is_some() && !dtypes[carrier][at].is_float()
                || carrying.patterns.iter().any(|it| it.matches(tensor.name))
        });
        let class =
            BandClass { is_carried, dtypes: dtypes.iter().map(|dtypes| dtypes[at]).collect() };
        Unsorted { name: tensor.name.into(), shape: tensor.shape.into(), class }
    });
    let Wide { source: stack, has_many_rows, .. } = wides[0];
    let layout = Layout::new(&tensors.collect_vec(), !has_many_rows, stack.metadata.clone());
    let layout = Arc::new(Layout { columns: stack.columns.clone(), ..layout });
    let mut views: HashMap<_, _> = (wides.iter().zip(&dtypes))
        .map(|(wide, dtypes)| {
            let dtypes = layout
                .bands
                .iter()
                .map(|band| dtypes[layout.segments[band.segments.start].position]);
            (
                wide.index,
                View::new(
                    wide.source.parts.clone(),
                    wide.has_many_rows,
                    layout.clone(),
                    dtypes.collect(),
                ),
            )
        })
        .collect();
    let rows = views[&first].rows();
    let columns = layout.bands.last().map_or(0, |band| band.start.saturating_add(band.width));
    require!(rows > 0, "{}: there are no rows", stack.parts[0].name);
    require!(
        rows.saturating_mul(columns.max(1)) <= MAX_VALUES,
        "`{name}` has more than 2^56 values"
    );
    let given = declared.iter().enumerate().map(|(index, input)| {
        let view = match (content(index), views.remove(&index)) {
            (_, Some(view)) => view,
            (None, _) => return Ok(Given::Absent),
            (Some(Content::Number(number)), _) => return Ok(Given::Number(*number)),
            (Some(Content::Tensors(source)), _) => narrow(input, source.parts.clone())?,
            (Some(Content::ValueTable(sheet)), _) => {
                let files = stack
                    .parts
                    .iter()
                    .filter(|_| !has_many_rows)
                    .map(|part| &*part.name)
                    .collect_vec();
                let values = value_table::values(sheet, &input.name, &files, warnings)?;
                narrow(input, [Part::of_numbers(&sheet.name, &values)].into())?
            }
            (Some(Content::Table(_) | Content::Columns(_)), _) => {
                unreachable!("an array stands in for it")
            }
        };
        let (expected, noun) = (
            if input.kind.has_rows() { rows } else { 1 },
            if input.kind.has_columns() { "row" } else { "value" },
        );
        require!(
            view.rows() == expected || input.has_groups || is_estimate && input.kind.has_rows(),
            "`{}` needs {}, but {} has {}",
            input.name,
            if input.kind == Kind::PerRow {
                format!("a value for each of {}", Count(rows).of("row"))
            } else {
                Count(expected).of(noun)
            },
            if view.parts.len() == 1 { &view.parts[0].name } else { "it" },
            Count(view.rows())
        );
        Ok(Given::Data(view))
    });
    let carrier = carrier.map(|carrier| wides[carrier].index);
    Ok(Inputs { given: given.collect::<Result<_>>()?, layout, rows, carrier })
}

fn numeric(part: &Part<'_>, entry: &Entry) -> Result<()> {
    require!(
        entry.dtype != DType::String,
        "{}: tensor {:?} holds strings, and a program takes numbers",
        part.name,
        entry.name
    );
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
    numeric(part, entry)?;
    let is_column = entry.shape.iter().skip(1).all(|&length| length == 1);
    require!(
        is_column,
        "{}: `{name}` must be one column of values, not of shape {:?}",
        part.name,
        entry.shape
    );
    let (has_many_rows, dtypes) = (!entry.shape.is_empty(), vec![entry.dtype]);
    Ok(View::new(parts, has_many_rows, Arc::new(Layout::single(&[])), dtypes))
}

impl<'s, 'j> Wide<'s, 'j> {
    /// Checks that all its parts have the same tensors.
    fn new(index: usize, input: &Input, source: &'s Tensors<'j>) -> Result<Self> {
        let Tensors { parts, are_named, arrangement, .. } = source;
        require!(!parts.is_empty(), "`{}` has no rows", input.name);
        let has_many_rows = match arrangement {
            _ if input.has_groups => parts.len() == 1 && !are_named,
            _ if input.kind != Kind::Stack => false,
            Some(Arrangement::Stack) => false,
            Some(Arrangement::Concat) => true,
            None if parts.len() == 1 => true,
            None => {
                let choice = "--stack if each is one row, or --concat if each holds many rows";
                return Err(invalid!("there are several .npy files; give {choice}"));
            }
        };
        require!(
            !(has_many_rows && *are_named),
            "{}: a checkpoint is one row, so --concat does not apply",
            parts[0].name
        );
        let row_of = |part: &'s Part<'j>| {
            require!(!part.entries.is_empty(), "{}: it has no tensors", part.name);
            let twice = part.entries.iter().map(|entry| &entry.name).duplicates().next();
            require!(
                twice.is_none(),
                "{}: it has two tensors {:?}",
                part.name,
                twice.map_or("", |name| name)
            );
            let tensors = part.entries.iter().map(|entry| {
                numeric(part, entry)?;
                let shape = entry.shape.get(usize::from(has_many_rows)..);
                let shape = shape.ok_or_else(|| {
                    invalid!("{}: one number has no rows; use --stack", part.name)
                })?;
                Ok(RowTensor { name: &entry.name, shape, dtype: entry.dtype })
            });
            tensors.collect::<Result<Vec<_>>>()
        };
        let mut row = row_of(&parts[0])?;
        for part in parts.iter().unique_by(|part| Arc::as_ptr(&part.entries)).skip(1) {
            let dtypes = dtypes_like((&part.name, &row_of(part)?), (&parts[0].name, &row))?;
            for (tensor, dtype) in row.iter_mut().zip(dtypes) {
                let Some(widest) = tensor.dtype.widest(dtype) else {
                    let (file, first) = (&part.name, &parts[0].name);
                    return Err(invalid!(
                        "{file}: {} is {dtype}, but {} in {first}",
                        tensor.noun(),
                        tensor.dtype
                    ));
                };
                tensor.dtype = widest;
            }
        }
        Ok(Self { index, source, has_many_rows, row })
    }

    fn dtypes_like(&self, stack: &Self, input: &Input) -> Result<Vec<DType>> {
        let mut row = self.row.clone();
        // An array has no name to match, so it can stand only for a lone tensor.
        if let ([own], [lone], false) =
            (&mut row[..], &stack.row[..], self.source.are_named && stack.source.are_named)
        {
            own.name = lone.name;
        }
        let (own, first) = (&self.source.parts[0].name, &stack.source.parts[0].name);
        require!(
            self.source.are_named == stack.source.are_named || row.len() + stack.row.len() == 2,
            "{own} cannot be `{}` for {first}: one is an array, and the other has several tensors",
            input.name
        );
        dtypes_like((&format!("{own} (`{}`)", input.name), &row), (first, &stack.row))
    }
}

impl RowTensor<'_> {
    fn noun(&self) -> String {
        if self.name.is_empty() { "a row".into() } else { format!("tensor {:?}", self.name) }
    }
}

/// The dtype in `row` of each tensor of `model`, if the two have the same names and shapes.
fn dtypes_like(
    (file, row): (&str, &[RowTensor<'_>]),
    (first, model): (&str, &[RowTensor<'_>]),
) -> Result<Vec<DType>> {
    let mut unmatched: HashMap<_, _> = row.iter().map(|tensor| (tensor.name, tensor)).collect();
    let dtypes = model.iter().map(|wanted| match unmatched.remove(wanted.name) {
        None => Err(invalid!("{file}: {} is missing, and {first} has it", wanted.noun())),
        Some(found) if found.shape == wanted.shape => Ok(found.dtype),
        Some(found) => Err(invalid!(
            "{file}: {} has the shape {:?}, but {:?} in {first}",
            found.noun(),
            found.shape,
            wanted.shape
        )),
    });
    let dtypes = dtypes.try_collect()?;
    match unmatched.into_values().min_by_key(|tensor| tensor.name) {
        Some(extra) => Err(invalid!("{file}: {} is not in {first}", extra.noun())),
        None => Ok(dtypes),
    }
}
