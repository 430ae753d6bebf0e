//! The columns of data frames, and the way back from a group to a row that has its key.

use std::{collections::HashMap, ops::Range, sync::Arc};

use aggplan::{
    FrameColumn,
    aggregators::{Level, MISSING},
    frame::{Cell, Cells, ColumnKind, Loader, UsedColumn},
};
use numpy::PyArray1;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyCapsule, PyInt},
};

use crate::{
    arrays::{Array, Keys, Lenders},
    arrow::{self, Field, Stream},
    errors::{Error, InputError},
};

const KINDS: [(&str, ColumnKind); 4] = [
    ("data", ColumnKind::Data),
    ("numbers", ColumnKind::Numbers),
    ("keys", ColumnKind::Keys),
    ("other", ColumnKind::Other),
];
const SEARCHED_AT_ONCE: usize = 4096;

pub fn kind_of_name(name: &str) -> PyResult<ColumnKind> {
    let found = KINDS.iter().find(|(known, _)| *known == name);
    found.map(|(_, kind)| *kind).ok_or_else(|| Error::new_err(format!("no column is {name:?}")))
}

/// A column's name and kind.
type Described = (String, &'static str);

fn described(field: Field) -> Described {
    let found = KINDS.iter().find(|(_, kind)| *kind == field.kind);
    (field.name, found.map_or("other", |(name, _)| name))
}

fn unreadable(cause: String) -> PyErr {
    InputError::new_err(format!("the data frame cannot be read: {cause}"))
}

#[pyfunction]
pub fn stream_schema(py: Python<'_>, capsule: &Bound<'_, PyCapsule>) -> PyResult<Vec<Described>> {
    let mut stream = Stream::take(capsule)?;
    let fields = py.detach(move || arrow::fields(&mut stream)).map_err(unreadable)?;
    Ok(fields.into_iter().map(described).collect())
}

/// Without the GIL, which the threads of a query may need.
#[pyfunction]
pub fn stream_columns(
    py: Python<'_>,
    capsule: &Bound<'_, PyCapsule>,
) -> PyResult<Vec<(Described, Column)>> {
    let mut stream = Stream::take(capsule)?;
    let columns = py.detach(move || arrow::columns(&mut stream)).map_err(unreadable)?;
    Ok(columns
        .into_iter()
        .map(|(field, cells)| (described(field), Column(Arc::new(cells))))
        .collect())
}

/// A function that takes the place of each column and whether it is a key, and returns their `Column`s.
pub struct PythonLoader(pub Py<PyAny>);

impl Loader for PythonLoader {
    fn load(&self, columns: &[UsedColumn]) -> aggplan::Result<Vec<Arc<dyn Cells>>> {
        let used: Vec<_> = columns.iter().map(|it| (it.column, it.is_key)).collect();
        let loaded = Python::attach(|py| {
            let columns: Vec<Py<Column>> = self.0.call1(py, (used,))?.extract(py)?;
            Ok(columns.iter().map(|column| column.get().0.clone()).collect())
        });
        loaded.map_err(|cause: PyErr| aggplan::Error::Source(cause.into()))
    }
}

/// A column in NumPy's memory.
struct Lent {
    values: FrameColumn,
    /// For each row, if its dtype has no value for that.
    are_null: Option<Vec<bool>>,
    _lenders: Lenders,
}

impl Cells for Lent {
    fn rows(&self) -> usize {
        self.values.rows()
    }

    fn each(&self, rows: Range<usize>, visit: &mut dyn FnMut(Cell<'_>)) {
        let Some(are_null) = &self.are_null else { return self.values.each(rows, visit) };
        let mut are_null = are_null[rows.clone()].iter();
        self.values.each(rows, &mut |cell| {
            visit(if are_null.next() == Some(&true) { Cell::Null } else { cell })
        });
    }

    fn numbers(&self, rows: Range<usize>, level: Level) -> Vec<f64> {
        let mut numbers = self.values.numbers(rows.clone(), level);
        if let Some(are_null) = &self.are_null {
            for (number, &is_null) in numbers.iter_mut().zip(&are_null[rows]) {
                *number = if is_null { MISSING } else { *number };
            }
        }
        numbers
    }
}

/// Python's own numbers.
struct Objects(Vec<Cell<'static>>);

impl Cells for Objects {
    fn rows(&self) -> usize {
        self.0.len()
    }

    fn each(&self, rows: Range<usize>, visit: &mut dyn FnMut(Cell<'_>)) {
        for &cell in &self.0[rows] {
            visit(cell);
        }
    }
}

/// Keys that are positions among the different ones.
struct Coded {
    codes: Lent,
    keys: Vec<Cell<'static>>,
}

impl Cells for Coded {
    fn rows(&self) -> usize {
        self.codes.rows()
    }

    fn each(&self, rows: Range<usize>, visit: &mut dyn FnMut(Cell<'_>)) {
        self.codes.each(rows, &mut |code| {
            let place = usize::try_from(code.number() as i64).ok();
            visit(place.and_then(|place| self.keys.get(place)).copied().unwrap_or(Cell::Null));
        });
    }
}

/// The key of a type that an integer stands for. Times are in nanoseconds, and `scale` is that of a decimal.
fn key_of(kind: &str, integer: i128, scale: i32) -> PyResult<Cell<'static>> {
    Ok(match kind {
        "boolean" => Cell::Boolean(integer != 0),
        "integer" => Cell::Integer(integer),
        "decimal" => Cell::Decimal { units: integer, scale },
        "date" => Cell::Date(integer as i64),
        "time" => Cell::Time(integer),
        "timestamp" => Cell::Timestamp { nanoseconds: integer, is_utc: false },
        "instant" => Cell::Timestamp { nanoseconds: integer, is_utc: true },
        "duration" => Cell::Duration(integer),
        _ => return Err(Error::new_err(format!("no key is {kind:?}"))),
    })
}

fn cell_of(number: &Bound<'_, PyAny>) -> PyResult<Cell<'static>> {
    if number.is_none() {
        return Ok(Cell::Null);
    } else if !number.is_instance_of::<PyInt>() {
        return Ok(Cell::Float(number.extract()?));
    }
    number.extract().map(Cell::Integer).or_else(|_| number.extract().map(Cell::WideDecimal))
}

/// The text of a key, or nothing for a null. It is written to `buffer`.
fn key_text<'b>(cell: Cell<'_>, buffer: &'b mut Vec<u8>) -> Option<&'b [u8]> {
    buffer.clear();
    // The run has refused any value that cannot be a key.
    let _ = cell.write_key(buffer);
    (!matches!(cell, Cell::Null)).then_some(&buffer[..])
}

/// A key as the type of the standard library that stands for it.
fn object_of<'py>(py: Python<'py>, cell: Cell<'_>) -> PyResult<Bound<'py, PyAny>> {
    let mut buffer = Vec::new();
    let text = String::from_utf8_lossy(key_text(cell, &mut buffer).unwrap_or_default());
    let class = |module: &str, name: &str| py.import(module)?.getattr(name);
    let of_iso = |name: &str| class("datetime", name)?.call_method1("fromisoformat", (&text,));
    match cell {
        Cell::Null => Ok(py.None().into_bound(py)),
        Cell::Boolean(truth) => truth.into_bound_py_any(py),
        Cell::Integer(integer) => integer.into_bound_py_any(py),
        Cell::Float(_) | Cell::Single(_) => cell.number().into_bound_py_any(py),
        Cell::Decimal { .. } => class("decimal", "Decimal")?.call1((&text,)),
        Cell::Binary(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Cell::Uuid(_) => class("uuid", "UUID")?.call1((&text,)),
        // Python's calendar is shorter than Arrow's.
        Cell::Date(_) => of_iso("date").or_else(|_| text.as_ref().into_bound_py_any(py)),
        Cell::Time(_) => of_iso("time").or_else(|_| text.as_ref().into_bound_py_any(py)),
        Cell::Timestamp { .. } => {
            of_iso("datetime").or_else(|_| text.as_ref().into_bound_py_any(py))
        }
        Cell::Duration(nanoseconds) => {
            class("datetime", "timedelta")?.call1((0, 0, nanoseconds / 1000))
        }
        _ => text.as_ref().into_bound_py_any(py),
    }
}

#[pyclass(frozen, module = "aggplan._native")]
pub struct Column(Arc<dyn Cells>);

#[pymethods]
impl Column {
    /// Numbers, of which a NaN is missing, and so are those that `are_null` has a byte other than 0 for.
    #[staticmethod]
    fn array(values: Array<'_>, are_null: Option<&[u8]>) -> PyResult<Self> {
        let mut lenders = Lenders::default();
        let values = FrameColumn::numbers(lenders.lend("", &values)?);
        let are_null = are_null.map(|bytes| bytes.iter().map(|&byte| byte != 0).collect());
        Ok(Self(Arc::new(Lent { values, are_null, _lenders: lenders })))
    }

    /// Keys, as positions in `texts`. Any other code is null.
    #[staticmethod]
    fn texts(codes: Array<'_>, texts: Vec<String>) -> PyResult<Self> {
        let mut lenders = Lenders::default();
        let values = FrameColumn::texts(lenders.lend("", &codes)?, texts);
        Ok(Self(Arc::new(Lent { values, are_null: None, _lenders: lenders })))
    }

    /// Keys of one type, as positions in `integers`. Any other code is null.
    #[staticmethod]
    fn keys(codes: Array<'_>, kind: &str, integers: Vec<i128>, scale: i32) -> PyResult<Self> {
        let mut lenders = Lenders::default();
        let values = FrameColumn::numbers(lenders.lend("", &codes)?);
        let codes = Lent { values, are_null: None, _lenders: lenders };
        let keys = integers.into_iter().map(|integer| key_of(kind, integer, scale));
        Ok(Self(Arc::new(Coded { codes, keys: keys.collect::<PyResult<_>>()? })))
    }

    /// Of `int`s, `float`s and `None`s.
    #[staticmethod]
    fn objects(numbers: &Bound<'_, PyAny>) -> PyResult<Self> {
        let cells = numbers.try_iter()?.map(|number| cell_of(&number?));
        Ok(Self(Arc::new(Objects(cells.collect::<PyResult<_>>()?))))
    }

    fn __len__(&self) -> usize {
        self.0.rows()
    }

    /// For each group, the first row of this column that has the group's key.
    fn first_rows<'py>(&self, py: Python<'py>, keys: &Keys) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let rows = py.detach(|| {
            let mut first_rows: HashMap<_, Option<i64>> = HashMap::new();
            let mut first_null = None;
            first_rows.extend(keys.values().flatten().map(|text| (text, None)));
            let needs_null = keys.values().any(|key| key.is_none());
            let mut missing = first_rows.len();
            let mut buffer = Vec::new();
            let mut row = 0;
            while row < self.0.rows() && (missing > 0 || needs_null && first_null.is_none()) {
                self.0.each(row..self.0.rows().min(row + SEARCHED_AT_ONCE), &mut |cell| {
                    match key_text(cell, &mut buffer).map(|text| first_rows.get_mut(text)) {
                        None => first_null = first_null.or(Some(row as i64)),
                        Some(Some(first @ None)) => {
                            *first = Some(row as i64);
                            missing -= 1;
                        }
                        Some(_) => {}
                    }
                    row += 1;
                });
            }
            keys.values().map(|key| key.map_or(first_null, |text| first_rows[text])).collect()
        });
        let rows: Option<Vec<i64>> = rows;
        let rows =
            rows.ok_or_else(|| InputError::new_err("the data frame changed during the run"))?;
        Ok(PyArray1::from_vec(py, rows))
    }

    /// The values in some rows, as Python's objects.
    fn take<'py>(&self, py: Python<'py>, rows: Vec<usize>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut values = Vec::new();
        for row in rows {
            self.0.each(row..row + 1, &mut |cell| values.push(object_of(py, cell)));
        }
        values.into_iter().collect()
    }
}
