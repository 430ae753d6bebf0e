//! What a row of a job's stack is made of. All runs of a prepared plan agree in it.

use std::sync::Arc;

use aggplan_planner::Count;
use itertools::{EitherOrBoth, Itertools};

use super::{
    inputs::{RowTensor, dtypes_like, has_many_rows, row_of},
    setup::Setup,
};
use crate::{
    DType, Error, Mismatch, Result,
    error::{invalid, require},
    source::Tensors,
    table::Shape,
};

/// What messages call the rows that a plan was prepared for.
const PLANNED: &str = "the prepared plan";

#[derive(Debug)]
pub(crate) enum RowStructure {
    Tensors(Vec<OwnedTensor>),
    /// The columns of a table.
    Columns(Arc<[String]>),
    /// Its width, if its header tells that.
    Sparse(Option<u64>),
}

#[derive(Debug)]
pub(crate) struct OwnedTensor {
    name: String,
    shape: Vec<usize>,
    dtype: DType,
}

impl RowStructure {
    pub fn of(setup: &Setup<'_>) -> Result<Self> {
        if let Some(feed) = &setup.intake.feed {
            return Ok(match feed.schema().shape {
                Shape::Sparse { width, has_known_size, .. } => {
                    Self::Sparse(has_known_size.then_some(width))
                }
                _ => Self::Columns(feed.names(&feed.projection.stack)),
            });
        }
        let (stack, has_many_rows) = stack(setup)?;
        let mut tensors: Vec<OwnedTensor> = Vec::new();
        for RowTensor { name, shape, dtype } in row_of(&stack.parts[0], has_many_rows)? {
            tensors.push(OwnedTensor { name: name.into(), shape: shape.into(), dtype });
        }
        // Rows may have several dtypes, of which the widest counts.
        let model = borrowed(&tensors);
        let mut widest = model.iter().map(|tensor| tensor.dtype).collect_vec();
        for part in stack.parts.iter().unique_by(|part| Arc::as_ptr(&part.entries)) {
            let row = row_of(part, has_many_rows)?;
            for (widest, dtype) in
                widest.iter_mut().zip(dtypes_like("", &row, "", &model).unwrap_or_default())
            {
                *widest = widest.widest(dtype).unwrap_or(*widest);
            }
        }
        for (tensor, dtype) in tensors.iter_mut().zip(widest) {
            tensor.dtype = dtype;
        }
        Ok(Self::Tensors(tensors))
    }

    /// Names the first difference between it and the rows of a job.
    pub fn check(&self, setup: &Setup<'_>) -> Result<()> {
        let name = setup.job.stack_name();
        let checked = match (self, &Self::of(setup)?) {
            // Such a job says itself which tensors its rows may lack.
            (Self::Tensors(_), Self::Tensors(_)) if setup.job.mismatch != Mismatch::Error => Ok(()),
            (Self::Tensors(planned), Self::Tensors(given)) => check_tensors(planned, given, setup),
            (Self::Columns(planned), Self::Columns(given)) => check_columns(planned, given),
            (&Self::Sparse(Some(planned)), &Self::Sparse(Some(given))) if planned != given => {
                let given = Count(given).of("column");
                Err(invalid!("`{name}` has {given}, but {} in {PLANNED}", Count(planned)))
            }
            (Self::Sparse(_), Self::Sparse(_)) => Ok(()),
            (planned, given) => {
                Err(invalid!("`{name}` is {}, but {} in {PLANNED}", given.words(), planned.words()))
            }
        };
        checked.map_err(|error| error.with_input(name))
    }

    fn words(&self) -> &'static str {
        match self {
            Self::Tensors(_) => "arrays or checkpoints",
            Self::Columns(_) => "a table",
            Self::Sparse(_) => "a sparse matrix",
        }
    }
}

/// The first stack, and whether the first axis of each of its parts is rows.
fn stack<'s, 'j>(setup: &'s Setup<'j>) -> Result<(&'s Tensors<'j>, bool)> {
    let program = &setup.job.program;
    let declared = &program.inputs()[program.first_stack()];
    let name = &declared.name;
    let stack = setup.intake.models.inputs.get(name);
    let stack = stack.ok_or_else(|| invalid!("`{name}` must be tensors or a table"))?;
    require!(!stack.parts.is_empty(), "`{name}` has no rows");
    Ok((stack, has_many_rows(declared, stack)?))
}

fn borrowed(tensors: &[OwnedTensor]) -> Vec<RowTensor<'_>> {
    tensors
        .iter()
        .map(|it| RowTensor { name: &it.name, shape: &it.shape, dtype: it.dtype })
        .collect()
}

/// `given` has the widest dtypes of the job's rows.
fn check_tensors(planned: &[OwnedTensor], given: &[OwnedTensor], setup: &Setup<'_>) -> Result<()> {
    let (stack, has_many_rows) = stack(setup)?;
    let model = borrowed(planned);
    let widest = dtypes_like("", &borrowed(given), "", &model).unwrap_or_default();
    let parts = (0..).zip(stack.parts.iter()).unique_by(|(_, part)| Arc::as_ptr(&part.entries));
    for (position, part) in parts {
        let of_part = |error: Error| match has_many_rows {
            true => error,
            false => error.amended(|it| part.about_row(position, it)),
        };
        let row = row_of(part, has_many_rows).map_err(of_part)?;
        let dtypes = dtypes_like(&part.name, &row, PLANNED, &model).map_err(of_part)?;
        for ((tensor, dtype), &widest) in model.iter().zip(dtypes).zip(&widest) {
            if dtype == widest && dtype != tensor.dtype {
                let what = format!("is {dtype}, but {} in {PLANNED}", tensor.dtype);
                return Err(of_part(tensor.problem(&part.name, what)));
            }
        }
    }
    Ok(())
}

fn check_columns(planned: &[String], given: &[String]) -> Result<()> {
    for pair in planned.iter().zip_longest(given) {
        let (name, what) = match pair {
            EitherOrBoth::Both(planned, given) if planned == given => continue,
            EitherOrBoth::Both(name, _) | EitherOrBoth::Left(name) if !given.contains(name) => {
                (name, format!("is missing, and {PLANNED} has it"))
            }
            EitherOrBoth::Both(_, name) | EitherOrBoth::Right(name) if !planned.contains(name) => {
                (name, format!("is not in {PLANNED}"))
            }
            other => (other.reduce(|name, _| name), format!("has another place in {PLANNED}")),
        };
        return Err(invalid!("the column {name:?} {what}").with_column(name));
    }
    Ok(())
}
