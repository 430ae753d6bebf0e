//! What SciPy's `save_npz` writes: a zip of the arrays of a CSR, CSC or COO matrix.

use std::{
    collections::BTreeMap,
    io::{BufReader, Read},
    ops::Range,
};

use aggplan_aggregators::{Buffer, Level, Tile};
use aggplan_planner::Format;
use flate2::{CrcReader, read::DeflateDecoder};
use zip::{CompressionMethod, ZipArchive};

use super::{
    Batch, Origin, Piece, Pieces, Reading, Schema, Shape, Table, Triple, chained, origin::Bytes,
};
use crate::{
    Error, Result,
    error::{invalid, require},
    source::{Entry, InputFile, npy},
};

const VALUES_AT_ONCE: usize = 4096;
/// Deflate shrinks nothing further.
const MOST_COMPRESSION: u64 = 1040;

pub(super) struct SparseNpz {
    matrices: Vec<Matrix>,
    schema: Schema,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Csr,
    Csc,
    Coo,
}

struct Matrix {
    archive: Archive,
    kind: Kind,
    shape: [u64; 2],
    entries: u64,
    first_row: u64,
}

struct Archive {
    file: InputFile,
    /// The stored bytes of each member, whether they are deflated, and their CRC.
    members: BTreeMap<String, (Range<u64>, bool, u32)>,
}

/// The values of one array, in order. Indices are under 2^53, so f64 holds them.
struct Member {
    name: String,
    reader: CrcReader<Bytes>,
    checksum: u32,
    entry: Entry,
    left: u64,
    bytes: Buffer,
    values: std::vec::IntoIter<f64>,
}

impl Archive {
    fn open(file: &InputFile) -> Result<Self> {
        let damaged = |cause: zip::result::ZipError| {
            file.problem(format_args!("this is not an npz file: {cause}"))
        };
        let (mut zip, mut members) =
            (ZipArchive::new(BufReader::new(file.reopen()?)).map_err(damaged)?, BTreeMap::new());
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index).map_err(damaged)?;
            let (start, name) =
                (member.data_start().unwrap_or(0), String::from_utf8_lossy(member.name_raw()));
            let stored = start..start.saturating_add(member.compressed_size()).min(file.len);
            members.insert(
                name.trim_end_matches(".npy").into(),
                (stored, member.compression() != CompressionMethod::Stored, member.crc32()),
            );
        }
        Ok(Self { file: file.clone(), members })
    }

    fn bytes(&self, name: &str) -> Result<Bytes> {
        let absent = || {
            self.file.problem(format_args!(
                "it has no array {name:?}, so it is not a sparse matrix from scipy.sparse.save_npz"
            ))
        };
        let (stored, is_deflated, _) = self.members.get(name).ok_or_else(absent)?;
        let bytes = self.file.stream(stored.clone())?;
        Ok(if *is_deflated { Box::new(DeflateDecoder::new(bytes)) } else { Box::new(bytes) })
    }

    fn member(&self, array: &str) -> Result<Member> {
        let (mut reader, name) = (
            CrcReader::new(self.bytes(array)?),
            format!("{}, array {array:?}", self.file.path.display()),
        );
        let ((stored, _, checksum), (entry, _)) = (
            &self.members[array],
            npy::read_entry(&mut reader).map_err(|problem| invalid!("{name}: {problem}"))?,
        );
        require!(
            entry.bytes() / MOST_COMPRESSION <= stored.end.saturating_sub(stored.start),
            "{name}: it claims more values than the file holds"
        );
        Ok(Member {
            name,
            reader,
            checksum: *checksum,
            left: entry.len(),
            entry,
            bytes: Buffer::default(),
            values: Default::default(),
        })
    }
}

impl Member {
    fn next(&mut self) -> Result<f64> {
        if let Some(value) = self.values.next() {
            return Ok(value);
        }
        let (count, dtype) = (self.left.min(VALUES_AT_ONCE as u64) as usize, self.entry.dtype);
        require!(count > 0, "{}: it has too few values", self.name);
        self.reader
            .read_exact(self.bytes.reuse(count * dtype.size()))
            .map_err(|cause| invalid!("{}: it is damaged: {cause}", self.name))?;
        self.left -= count as u64;
        require!(
            self.left > 0 || self.reader.crc().sum() == self.checksum,
            "{}: its checksum is wrong",
            self.name
        );
        self.bytes
            .chunks_exact_mut(dtype.size())
            .filter(|_| self.entry.is_big_endian)
            .for_each(<[u8]>::reverse);
        let mut values = vec![0.0; count];
        Tile::of_buffer(dtype, &self.bytes).widen(Level::baseline(), &mut values);
        self.values = values.into_iter();
        self.next()
    }

    fn index(&mut self, within: Range<u64>) -> Result<u64> {
        let value = self.next()?;
        let (index, at) =
            (value as i64 as u64, self.entry.len() - self.left - self.values.len() as u64 - 1);
        require!(
            within.contains(&index) && index as i64 as f64 == value,
            "{}: value {at} is {value}, and must be from {} and under {}",
            self.name,
            within.start,
            within.end
        );
        Ok(index)
    }
}

impl Matrix {
    fn open(file: &InputFile, first_row: u64) -> Result<Self> {
        let (archive, mut format) = (Archive::open(file)?, Vec::new());
        archive
            .bytes("format")?
            .take(1024)
            .read_to_end(&mut format)
            .map_err(Error::io(&file.path))?;
        format.retain(|&byte| byte != 0);
        let kind = match format.last_chunk() {
            Some(b"csr") => Kind::Csr,
            Some(b"csc") => Kind::Csc,
            Some(b"coo") => Kind::Coo,
            _ => return Err(file.problem("it is not CSR, CSC or COO; save `matrix.tocsr()`")),
        };
        let mut shape = archive.member("shape")?;
        require!(shape.entry.len() == 2, "{}: a matrix has two dimensions", shape.name);
        let shape =
            [shape.index(0..u64::from(u32::MAX) - first_row)?, shape.index(0..u32::MAX.into())?];
        Ok(Self { entries: archive.member("data")?.entry.len(), archive, kind, shape, first_row })
    }

    fn batches<'t>(
        &'t self,
        reading: &'t Reading,
    ) -> Result<impl Iterator<Item = Result<Piece<'t>>> + Send + 't> {
        let (names, [rows, columns]) = (
            if self.kind == Kind::Coo { ["row", "col"] } else { ["indptr", "indices"] },
            self.shape,
        );
        let (mut outer, mut inner, mut data) = (
            self.archive.member(names[0])?,
            self.archive.member(names[1])?,
            self.archive.member("data")?,
        );
        let (lines, length) =
            if self.kind == Kind::Csc { (columns, rows) } else { (rows, columns) };
        let expected = if self.kind == Kind::Coo { self.entries } else { lines + 1 };
        require!(
            (outer.entry.len(), inner.entry.len()) == (expected, self.entries),
            "{}: its length does not fit the matrix",
            outer.name
        );
        reading.count(self.archive.file.len as usize);
        let (mut line, mut end) = (0, if self.kind == Kind::Coo { 0 } else { outer.index(0..1)? });
        let mut triple = move |at: u64| {
            while self.kind != Kind::Coo && at == end {
                (line, end) = (line + 1, outer.index(end..self.entries + 1)?);
            }
            let (line, index) = (
                if self.kind == Kind::Coo { outer.index(0..lines)? } else { line - 1 },
                inner.index(0..length)?,
            );
            let ((row, column), value) =
                (if self.kind == Kind::Csc { (index, line) } else { (line, index) }, data.next()?);
            if !value.is_finite() {
                reading.drops(value, None, || {
                    format!("{} row {row}, column {column}", self.archive.file.path.display())
                })?;
            }
            Ok(Triple { row: (self.first_row + row) as u32, column: column as u32, value })
        };
        let at_once = reading.piece_bytes / size_of::<Triple>();
        Ok((0..self.entries).step_by(at_once).map(move |start| {
            let triples = (start..self.entries.min(start + at_once as u64))
                .map(&mut triple)
                .collect::<Result<_>>()?;
            Ok(Box::new(|| Ok(Batch { triples, ..Batch::default() })) as Piece<'t>)
        }))
    }
}

impl SparseNpz {
    pub fn open(origins: &[Origin]) -> Result<Self> {
        let (mut matrices, mut rows) = (Vec::<Matrix>::new(), 0);
        for origin in origins {
            let matrix = Matrix::open(origin.seekable()?, rows)?;
            let (own, first) = (matrix.shape[1], matrices.first().unwrap_or(&matrix).shape[1]);
            require!(
                own == first,
                "{}: it has {own} columns, but {} has {first}",
                origin.name(),
                origins[0].name()
            );
            rows += matrix.shape[0];
            matrices.push(matrix);
        }
        let (entries, is_ordered) = (
            matrices.iter().map(|it| it.entries).sum(),
            matrices.iter().all(|it| it.kind == Kind::Csr),
        );
        let schema = Schema {
            name: origins[0].name(),
            parts: origins.len(),
            columns: Vec::new(),
            shape: Shape::Sparse {
                width: matrices[0].shape[1],
                entries,
                is_ordered,
                has_known_size: true,
            },
            format: Format::Records,
            rows,
            bytes: matrices.iter().map(|it| it.archive.file.len).sum(),
            operations: 100.0,
            is_once: false,
            warnings: Vec::new(),
        };
        Ok(Self { matrices, schema })
    }
}

impl Table for SparseNpz {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn state_bytes(&self, _: &super::Projection, _: u64) -> u64 {
        3 * (16 * VALUES_AT_ONCE as u64 + (96 << 10))
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        chained(&self.matrices, move |matrix| matrix.batches(reading))
    }
}
