//! A table before anything of it is read.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    folder::Folders,
    formats::{Holds, InputFormat},
};
use crate::{
    Error, Result,
    error::{JobOption, diagnostic, invalid},
    table::{Origin, Table, TableFile, TableOptions},
};

#[derive(Clone)]
pub(crate) struct TableSource {
    pub data: TableData,
    pub options: TableOptions,
    pub(super) listing: Arc<Listing>,
}

/// How the files of a table were found. A stream or a frame has an empty one.
#[derive(Default)]
pub(super) struct Listing {
    /// The files and folders that were given, and the format that was given with them.
    pub paths: Vec<PathBuf>,
    pub format: Option<InputFormat>,
    pub folders: Folders,
}

#[derive(Clone)]
pub(crate) enum TableData {
    /// Files or a stream. Each origin has its own compression, and the format has none.
    Encoded { origins: Arc<[Origin]>, format: InputFormat },
    /// A table that needs no opening, such as a data frame.
    Open(Arc<dyn Table>),
}

/// A table in files that another machine can open too.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedTable {
    files: Vec<TableFile>,
    format: String,
    options: TableOptions,
}

impl SharedTable {
    pub fn open(self, folder: &Path) -> Result<Arc<dyn Table>> {
        let origins = self.files.into_iter().map(Origin::File).collect();
        let data = TableData::Encoded { origins, format: self.format.parse()? };
        TableSource { options: self.options, ..TableSource::new(data) }.open(folder)
    }

    /// About the bytes of its list of files.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|it| 64 + 2 * it.file.path.as_os_str().len() as u64).sum()
    }
}

impl fmt::Debug for TableSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.data {
            TableData::Encoded { origins, format } => {
                write!(f, "{format:?} in {}", origins[0].name())
            }
            TableData::Open(table) => f.write_str(&table.schema().name),
        }
    }
}

impl TableSource {
    pub(super) fn new(data: TableData) -> Self {
        Self { data, options: TableOptions::default(), listing: Arc::default() }
    }

    /// What the user should know of the entries of its folders that are left out.
    pub fn notices(&self) -> &[String] {
        &self.listing.folders.notices
    }

    pub fn origins(&self) -> &[Origin] {
        match &self.data {
            TableData::Encoded { origins, .. } => origins,
            TableData::Open(_) => &[],
        }
    }

    /// Nothing, unless it is in files.
    pub fn shared(&self) -> Result<Option<SharedTable>> {
        let TableData::Encoded { origins, format } = &self.data else { return Ok(None) };
        let mut files = Vec::new();
        for origin in origins.iter() {
            let Origin::File(own) = origin else { return Ok(None) };
            let mut file = own.clone();
            file.file = own.file.for_another_machine()?;
            files.push(file);
        }
        Ok(Some(SharedTable { files, format: format.to_string(), options: self.options.clone() }))
    }

    /// Its origins, if it is a single file of CSV.
    pub fn single_csv(&self) -> Option<&Arc<[Origin]>> {
        match &self.data {
            TableData::Encoded { origins, format: InputFormat::Csv } if matches!(&origins[..], [Origin::File(only)] if only.partitions.is_empty()) => {
                Some(origins)
            }
            _ => None,
        }
    }

    /// Reads its headers and a sample. What a stream must keep of a long sample goes to `folder`.
    pub fn open(&self, folder: &Path) -> Result<Arc<dyn Table>> {
        let (origins, format) = match &self.data {
            TableData::Open(table) => return Ok(table.clone()),
            TableData::Encoded { origins, format } => (origins, *format),
        };
        let name = origins[0].name();
        if format != InputFormat::Csv && self.options.has_any_for_csv() {
            return Err(Error::invalid(diagnostic!(
                format!("{name}: "),
                JobOption::Delimiter,
                ", ",
                JobOption::Decimal,
                ", ",
                JobOption::Header.set_to("true"),
                ", ",
                JobOption::Header.set_to("false"),
                " and ",
                JobOption::Na,
                " are for CSV"
            )));
        }
        for origin in origins.iter() {
            origin.spill_to(folder);
        }
        match format.holds() {
            Holds::Table(open) | Holds::Archive(open) => open(origins.clone(), &self.options),
            _ => Err(invalid!("{name} cannot be read as {format}, which needs a file")),
        }
    }
}
