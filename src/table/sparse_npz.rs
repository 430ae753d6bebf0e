//! What SciPy's `save_npz` writes: a zip of the arrays of a CSR, CSC or COO matrix.

use std::{io::Read, sync::Arc};

use crc32fast::Hasher;
use flate2::CrcReader;

use super::{
    Origin, Table, TableOptions,
    array_reader::{ArrayReader, Checksum},
    sparse_arrays::{Kind, Matrix, SparseArrays},
};
use crate::{
    Error, Result,
    error::require,
    storage::InputFile,
    tensors::{ZipMember, zip_members},
};

struct Archive {
    file: InputFile,
    members: Vec<Arc<ZipMember>>,
}

impl Archive {
    fn find(&self, name: &str) -> Result<&ZipMember> {
        let found = self.members.iter().find(|member| member.name == name);
        Ok(found.ok_or_else(|| {
            self.file.problem(format_args!(
                "it has no array {name:?}, so it is not a sparse matrix from scipy.sparse.save_npz"
            ))
        })?)
    }

    fn open_array(&self, array: &str) -> Result<ArrayReader> {
        let member = self.find(array)?;
        let mut reader = CrcReader::new(member.bytes()?);
        let (entry, _) = member.header(&mut reader)?;
        let checksum = Checksum {
            so_far: Hasher::new_with_initial(reader.crc().sum()),
            wanted: member.checksum,
        };
        Ok(ArrayReader::new(member.place(), entry, reader.into_inner(), Some(checksum)))
    }
}

fn matrix(file: &InputFile, first_row: u64) -> Result<Matrix> {
    let archive = Archive { file: file.clone(), members: zip_members(file)? };
    let mut format = Vec::new();
    archive
        .find("format")?
        .bytes()?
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
    let mut shape = archive.open_array("shape")?;
    require!(shape.entry.len() == 2, "{}: a matrix has two dimensions", shape.name);
    Ok(Matrix {
        name: file.path.display().to_string(),
        bytes: file.len,
        kind,
        rows: shape.indices(1, u64::from(u32::MAX) - first_row)?[0] as u64,
        columns: shape.indices(1, u32::MAX.into())?[0] as u64,
        entries: archive.open_array("data")?.entry.len(),
        first_row,
        open_array: Box::new(move |array| archive.open_array(array)),
    })
}

pub(crate) fn open(origins: Arc<[Origin]>, _: &TableOptions) -> Result<Arc<dyn Table>> {
    let mut matrices = Vec::<Matrix>::new();
    let mut rows = 0;
    for origin in &*origins {
        let matrix = matrix(origin.seekable()?, rows)?;
        let own = matrix.columns;
        let first = matrices.first().unwrap_or(&matrix).columns;
        require!(
            own == first,
            "{}: it has {own} columns, but {} has {first}",
            origin.name(),
            origins[0].name()
        );
        rows += matrix.rows;
        matrices.push(matrix);
    }
    Ok(Arc::new(SparseArrays::new(matrices)))
}
