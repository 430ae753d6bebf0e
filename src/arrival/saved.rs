//! The file of a saved round.
//!
//! Its header has the job, the tensors and the columns. Records follow: the ledger, any folded pieces, and
//! any rows. A record is a tag, a length of 8 bytes and that many bytes. A row's tensors follow its record.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use aggplan_planner::stored::StoredFormat;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value as Json, json};

use super::ledger::Ledger;
use crate::{
    Error, Result, Tensor, TensorSpec,
    error::invalid,
    execute::difference,
    sink::{StateReader, StateWriter},
    storage::allocate,
    table::{Batch, Held},
    tensors::Entry,
};

const FORMAT: StoredFormat = StoredFormat { kind: "aggplan round", version: 1 };
const LEDGER: u8 = b'L';
const FOLDED: u8 = b'F';
const ROW: u8 = b'R';

/// What two rounds must share to be merged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Header {
    /// The program, the parameters and the other inputs.
    pub job: Json,
    /// The outputs and the options that decide what is held of a row.
    pub options: Json,
    pub tensors: Vec<TensorHeader>,
    pub columns: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TensorHeader {
    name: String,
    dtype: String,
    shape: Vec<usize>,
}

impl From<&Entry> for TensorHeader {
    fn from(entry: &Entry) -> Self {
        Self {
            name: entry.name.clone(),
            dtype: entry.dtype.name().into(),
            shape: entry.shape.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct RowHeader {
    name: String,
    /// The bits of each, since JSON has no NaN.
    numbers: Vec<u64>,
    is_left_out: bool,
    /// The places in the header of the tensors that follow.
    tensors: Vec<usize>,
}

pub(super) struct RoundWriter<'h> {
    file: StateWriter,
    positions: HashMap<&'h str, usize>,
}

impl<'h> RoundWriter<'h> {
    pub fn new(path: &Path, header: &'h Header, ledger: &Ledger) -> Result<Self> {
        let mut writer = Self {
            file: StateWriter::new(path, FORMAT, json!(header))?,
            positions: header.tensors.iter().map(|tensor| &*tensor.name).zip(0..).collect(),
        };
        writer.record(LEDGER, json!(ledger).to_string().as_bytes())?;
        Ok(writer)
    }

    fn record(&mut self, tag: u8, bytes: &[u8]) -> Result<()> {
        self.file.append(&[&[tag][..], &(bytes.len() as u64).to_le_bytes(), bytes].concat())
    }

    pub fn folded(&mut self, bytes: &[u8]) -> Result<()> {
        self.record(FOLDED, bytes)
    }

    pub fn row(&mut self, batch: &Batch) -> Result<()> {
        let header = RowHeader {
            name: batch.name.clone(),
            numbers: batch.numbers.iter().map(|column| column[0].to_bits()).collect(),
            is_left_out: !batch.left_out.is_empty(),
            tensors: batch.tensors.iter().map(|tensor| self.positions[tensor.name()]).collect(),
        };
        self.record(ROW, json!(header).to_string().as_bytes())?;
        batch.tensors.iter().try_for_each(|tensor| self.file.append(tensor.bytes()))
    }

    pub fn commit(self) -> Result<()> {
        self.file.commit()
    }
}

/// A round that [`Arrivals::save`](crate::Arrivals::save) has written, to be [merged](crate::Arrivals::merge) into another.
pub struct SavedRound {
    pub(super) path: PathBuf,
    file: StateReader,
    header: Header,
    entries: Vec<Entry>,
    pub(super) ledger: Ledger,
}

impl SavedRound {
    /// Opens the file, and refuses it if any of it is damaged.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut file = StateReader::open(path, FORMAT)?;
        let header: Header =
            serde_json::from_value(file.header.take()).map_err(|_| damaged(path))?;
        let entry = |it: &TensorHeader| Entry::new(&it.name, it.dtype.parse()?, &it.shape);
        let entries = header.tensors.iter().map(entry).collect::<Result<_>>()?;
        let mut round =
            Self { path: path.into(), file, header, entries, ledger: Ledger::default() };
        let Some((LEDGER, bytes)) = round.record()? else { return Err(damaged(path)) };
        round.ledger = round.parsed(&bytes)?;
        Ok(round)
    }

    /// The tensors of its rows.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        self.entries.iter().map(|it| TensorSpec::new(&it.name, it.dtype, &it.shape)).collect()
    }

    /// The [columns](crate::Source::column) that its rows have values in.
    pub fn columns(&self) -> &[String] {
        &self.header.columns
    }

    /// The clients that have contributed to it, who need not be asked again.
    pub fn clients(&self) -> impl Iterator<Item = &str> {
        self.ledger.clients.iter().map(String::as_str)
    }

    /// The clients that it has [left out](crate::Arrivals::leave_out).
    pub fn left_out(&self) -> impl Iterator<Item = &str> {
        self.ledger.still_left_out().map(String::as_str)
    }

    /// Whether it has no row.
    pub fn is_empty(&self) -> bool {
        !self.ledger.has_rows()
    }

    /// Refuses to be merged into a job with another header.
    pub(super) fn check_fits(&self, own: &Header) -> Result<()> {
        let saved = &self.header;
        let [these, those] = [saved, own].map(|header| {
            HashMap::<_, _>::from_iter(header.tensors.iter().map(|it| (&it.name, it)))
        });
        let mut names = saved.tensors.iter().chain(&own.tensors).map(|it| &it.name);
        let odd_tensor = names.find(|name| these.get(name) != those.get(name));
        let mut options = own.options.as_object().into_iter().flatten();
        let odd_option = options.find(|&(name, value)| saved.options[name] != *value);
        let difference = difference(&saved.job, &own.job)
            .or(odd_tensor.map(|name| format!("other tensors: {name:?} differs")))
            .or(odd_option.map(|(name, _)| format!("other options: its `{name}` differs")));
        difference.map_or(Ok(()), |difference| Err(invalid!("it was saved for {difference}")))
    }

    fn parsed<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(bytes).map_err(|_| damaged(&self.path))
    }

    /// Refuses a length that the file does not have, before anything is allocated for it.
    fn check_has(&self, bytes: u64) -> Result<()> {
        if bytes > self.file.bytes_left() { Err(damaged(&self.path)) } else { Ok(()) }
    }

    fn record(&mut self) -> Result<Option<(u8, Vec<u8>)>> {
        if self.file.bytes_left() == 0 {
            return Ok(None);
        }
        let mut start = [0; 9];
        self.file.read(&mut start)?;
        let [tag, length @ ..] = start;
        self.check_has(u64::from_le_bytes(length))?;
        let mut bytes = vec![0; u64::from_le_bytes(length) as usize];
        self.file.read(&mut bytes)?;
        Ok(Some((tag, bytes)))
    }

    /// Its next piece. The tensors of a row come in the order of the `own` header.
    pub(super) fn next(&mut self, own: &Header) -> Result<Held> {
        let row: RowHeader = match self.record()? {
            None => return Ok(Held::End),
            Some((FOLDED, bytes)) => return Ok(Held::Folded(bytes)),
            Some((ROW, bytes)) => self.parsed(&bytes)?,
            Some(_) => return Err(damaged(&self.path)),
        };
        let mut tensors = HashMap::new();
        for position in row.tensors {
            let entry = self.entries.get(position).ok_or_else(|| damaged(&self.path))?;
            self.check_has(entry.bytes())?;
            let mut bytes = allocate(entry.bytes())?;
            self.file.read(&mut bytes)?;
            let tensor = Tensor::from_buffer(entry.dtype, &entry.shape, bytes)?;
            tensors.insert(&entry.name, tensor.named(&entry.name));
        }
        Ok(Held::Row(Box::new(Batch {
            rows: 1,
            name: row.name,
            tensors: own.tensors.iter().filter_map(|it| tensors.remove(&it.name)).collect(),
            numbers: row.numbers.into_iter().map(|bits| vec![f64::from_bits(bits)]).collect(),
            left_out: Vec::from_iter(row.is_left_out.then_some(0)),
            ..Batch::default()
        })))
    }
}

impl std::fmt::Debug for SavedRound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SavedRound").field(&self.path).finish()
    }
}

fn damaged(path: &Path) -> Error {
    invalid!("{}: the saved round is damaged", path.display())
}
