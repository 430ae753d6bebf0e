//! Sources that are files or streams.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    Arrangement, Content, Source, TableSource, Tensors,
    folder::{Folders, FoundFile},
    formats::Holds,
    table::{Listing, TableData},
};
use crate::{
    Error, Examples, InputFormat, Result, TableOptions,
    error::{JobOption, diagnostic, invalid, require},
    storage::{InputFile, OpenFile, is_folder},
    table::{Compression, Origin, TableFile, infer_kinds},
    tensors::{
        EntryTables, HeaderReader, Metadata, Part, Quantization, folder, npz, pytorch, zip_members,
    },
};

/// What the user says of files, beside their paths.
#[derive(Debug, Clone, Default)]
pub(crate) struct Opening {
    /// Their format, whatever their extensions.
    pub format: Option<InputFormat>,
    /// Where the tensors are in a PyTorch checkpoint.
    pub key: Option<String>,
}

fn format_of(path: &Path) -> Result<InputFormat> {
    if let Some(format) = InputFormat::of_path(path) {
        return Ok(format);
    }
    Err(Error::invalid(diagnostic!(
        format!("{}: its extension tells no format; ", path.display()),
        format!("name one of {} with ", InputFormat::names()),
        JobOption::InputFormat
    )))
}

/// Whether a path looks like a checkpoint or a model, even if it cannot be opened.
fn is_one_row(path: &Path, opening: &Opening) -> bool {
    match opening.format.or(InputFormat::of_path(path)).map(InputFormat::holds) {
        Some(holds) => matches!(holds, Holds::Checkpoint(_) | Holds::Pickled | Holds::Archive(_)),
        None => folder::is_model(path).unwrap_or(false),
    }
}

/// What one path is.
enum Opened {
    Checkpoint(Part<'static>, Metadata),
    Array(Part<'static>),
    Table(TableFile, InputFormat),
}

impl Opened {
    /// The same for all files that can be rows of one input. Checkpoints of any format can.
    fn family(&self) -> InputFormat {
        match self {
            Self::Checkpoint(..) => InputFormat::Safetensors,
            Self::Array(_) => InputFormat::Npy,
            Self::Table(_, format) => *format,
        }
    }
}

/// A format that was given overrides the extension, unless the file's first bytes bear that out.
fn compression_of(path: &Path, handle: &File, format: InputFormat) -> Option<Compression> {
    format.compression().or_else(|| {
        let (_, named) = Compression::split(path.file_name()?.to_str()?);
        let mut start = [0; 4];
        handle.read_exact_at(&mut start, 0).ok()?;
        named.filter(|_| named == Compression::of_start(&start))
    })
}

fn table(file: InputFile, handle: &File, format: InputFormat) -> Opened {
    let compression = compression_of(&file.path, handle, format);
    Opened::Table(TableFile::new(file, compression), format.inflated())
}

/// Each file or model of a path, which has several if it is the folder of a table.
fn open_all(
    path: &Path,
    opening: &Opening,
    headers: &mut HeaderReader,
    folders: &mut Folders,
) -> Result<Vec<(PathBuf, Opened)>> {
    if folder::is_model(path)? {
        let (part, metadata) = folder::open(path, headers)?;
        return Ok(vec![(path.into(), Opened::Checkpoint(part, metadata))]);
    }
    if !is_folder(path)? {
        return Ok(vec![(path.into(), open(path, opening, headers)?)]);
    }
    let mut all = Vec::new();
    for FoundFile { path, partitions } in folders.files(path, opening.format)? {
        let mut opened = open(&path, opening, headers)?;
        if let Opened::Table(file, _) = &mut opened {
            file.is_in_folder = true;
            file.partitions = partitions;
        }
        all.push((path, opened));
    }
    Ok(all)
}

fn open(path: &Path, opening: &Opening, headers: &mut HeaderReader) -> Result<Opened> {
    let (file, handle) = InputFile::open(path)?;
    let format = match opening.format {
        Some(format) => format,
        None => format_of(path)?,
    };
    Ok(match format.holds() {
        Holds::Checkpoint(read) => {
            let header = read(headers, &OpenFile::local(&file, &handle))?;
            Opened::Checkpoint(with_scales(Part::of_file(file, &header))?, header.metadata)
        }
        Holds::Pickled => {
            let (part, metadata) = pytorch::checkpoint(file, opening.key.as_deref())?;
            Opened::Checkpoint(with_scales(part)?, metadata)
        }
        Holds::Array(read) => {
            let header = read(headers, &OpenFile::local(&file, &handle))?;
            Opened::Array(Part::of_file(file, &header))
        }
        Holds::Table(_) => table(file, &handle, format),
        Holds::Archive(_) => {
            let members = zip_members(&file)?;
            if npz::is_sparse(&members) {
                table(file, &handle, format)
            } else {
                Opened::Checkpoint(npz::checkpoint(file, members)?, Metadata::default())
            }
        }
    })
}

/// A file has no config, so its tensors alone tell how its f8 is scaled.
pub(super) fn with_scales(part: Part<'static>) -> Result<Part<'static>> {
    match Quantization::default().attach_scales(&part.entries) {
        Ok(Some(entries)) => Ok(Part { entries: entries.into(), ..part }),
        Ok(None) => Ok(part),
        Err(error) => Err(error.within(part.name)),
    }
}

fn files_of(origins: &[Origin]) -> impl Iterator<Item = &InputFile> {
    origins.iter().filter_map(Origin::file)
}

impl Source<'_> {
    /// Files in the [`InputFormat`] that their extensions tell. A checkpoint or a model folder is one row,
    /// and a table has many. Several `.npy` files also need [`arranged`](Self::arranged).
    ///
    /// Any other folder is one table of all the files below it, with its Hive partitions as columns.
    ///
    /// `ORG/NAME` or `ORG/NAME@REVISION`, if there is no such path, is a model in the Hugging Face cache.
    pub fn files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        Self::of_files(&mut paths.into_iter().map(|path| path.as_ref().into()), &Opening::default())
    }

    /// Files in this format, whatever their extensions.
    pub fn files_as(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        format: InputFormat,
    ) -> Result<Self> {
        let opening = Opening { format: Some(format), key: None };
        Self::of_files(&mut paths.into_iter().map(|path| path.as_ref().into()), &opening)
    }

    /// Like [`files`](Self::files), but of a PyTorch training checkpoint it takes the tensors under `key`,
    /// such as `state_dict_ema`. Dots join nested keys. A file that is only tensors is taken whole.
    pub fn files_with_key(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        key: &str,
    ) -> Result<Self> {
        let opening = Opening { format: None, key: Some(key.into()) };
        Self::of_files(&mut paths.into_iter().map(|path| path.as_ref().into()), &opening)
    }

    /// One file or folder.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        Self::files([path])
    }

    /// The bytes of a table, which can be read once, such as standard input. Messages call it `name`.
    pub fn reader(name: &str, reader: impl Read + Send + 'static, format: InputFormat) -> Self {
        Self::of_stream(Origin::of_bytes(name, Box::new(reader), format.compression()), format)
    }

    /// The records of a table, which can be read once. Each is a serialized `tf.train.Example` if the
    /// format is [`InputFormat::Tfrecord`], and a line if it is one of text.
    pub fn examples(name: &str, examples: Examples, format: InputFormat) -> Self {
        Self::of_stream(Origin::of_examples(name, examples), format)
    }

    /// A column of the first stack's table, which is then not part of the stack.
    pub fn column(name: &str) -> Self {
        Self::columns([name])
    }

    /// Several columns of the first stack's table, as keys.
    pub fn columns(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(Content::Columns(names.into_iter().map_into().collect()))
    }

    /// The same paths opened again, if any of its files has changed, or a folder has others.
    pub(crate) fn reopened(&self) -> Result<Option<Self>> {
        match &self.content {
            Content::Table(old) => Self::reopened_table(old),
            Content::Tensors(old) if !old.parts.iter().all(Part::is_unchanged) => {
                require!(
                    old.parts.iter().all(|part| part.origins.is_none()),
                    "a model has changed since its layers were put together; read the configuration again"
                );
                let mut paths = old.parts.iter().filter_map(Part::path).map(Path::to_owned);
                let source = Self::of_files(&mut paths, &old.opening)?;
                Ok(Some(match old.arrangement {
                    Some(arrangement) => source.arranged(arrangement),
                    None => source,
                }))
            }
            _ => Ok(None),
        }
    }

    /// The files and model folders that it was opened from.
    pub(crate) fn paths(&self) -> Vec<&Path> {
        let mut paths = Vec::new();
        match &self.content {
            Content::Table(table) => {
                paths.extend(files_of(table.origins()).map(|file| &*file.path));
            }
            Content::Tensors(tensors) => {
                for part in tensors.parts.iter() {
                    paths.extend(part.folder.as_ref().map(|folder| &*folder.given));
                    let origins = part.origins.iter().flat_map(|all| all.iter().flatten());
                    paths.extend(origins.map(|folder| &*folder.given));
                    paths.extend(part.folder.as_ref().map(|folder| &*folder.path));
                    paths.extend(part.files().map(|file| &*file.path));
                }
            }
            _ => {}
        }
        paths
    }

    /// The folders whose files are its table, without links in their paths.
    pub(crate) fn table_folders(&self) -> &[PathBuf] {
        if let Content::Table(table) = &self.content { &table.listing.folders.roots } else { &[] }
    }

    /// Whether it is a table, which takes [`table_options`](Self::table_options).
    #[cfg(feature = "command")]
    pub(crate) fn is_table(&self) -> bool {
        matches!(self.content, Content::Table(_))
    }

    /// Whether a key chose the tensors of any of its files.
    #[cfg(feature = "command")]
    pub(crate) fn is_chosen_by_key(&self) -> bool {
        let Content::Tensors(tensors) = &self.content else { return false };
        tensors.parts.iter().filter_map(|part| part.choice.as_ref()).any(|choice| choice.is_asked)
    }

    /// Says how to read a table. Any other source is refused.
    pub fn table_options(mut self, given: TableOptions) -> Result<Self> {
        let Content::Table(table) = &mut self.content else {
            return Err(invalid!(
                "only a table, such as a CSV or Parquet, takes the options for tables"
            ));
        };
        table.options = given;
        Ok(self)
    }

    fn of_stream(origin: Origin, format: InputFormat) -> Self {
        let data = TableData::Encoded { origins: [origin].into(), format: format.inflated() };
        Self::of(Content::Table(TableSource::new(data)))
    }

    fn of_table_files(
        mut files: Vec<TableFile>,
        format: InputFormat,
        listing: Listing,
    ) -> Result<Self> {
        for named in files.iter().filter(|it| !it.is_in_folder) {
            listing.folders.check_lack(&named.file.path)?;
        }
        infer_kinds(&mut files.iter_mut().flat_map(|it| &mut it.partitions).collect_vec());
        let origins = files.into_iter().map(Origin::File).collect();
        let listing = Listing { folders: listing.folders.finished(), ..listing }.into();
        let table = TableSource::new(TableData::Encoded { origins, format });
        Ok(Self::of(Content::Table(TableSource { listing, ..table })))
    }

    /// A table's paths opened again, if a file has changed, come or gone.
    fn reopened_table(old: &TableSource) -> Result<Option<Self>> {
        let Listing { paths, format, folders } = &*old.listing;
        let are_unchanged = files_of(old.origins()).all(InputFile::is_unchanged);
        if are_unchanged && folders.roots.is_empty() {
            return Ok(None);
        }
        let opening = Opening { format: *format, key: None };
        let new = Self::of_files(&mut paths.iter().cloned(), &opening)?;
        let old_paths = files_of(old.origins()).map(|file| &file.path);
        if are_unchanged && old_paths.eq(new.paths()) {
            return Ok(None);
        }
        new.table_options(old.options.clone()).map(Some)
    }

    pub(crate) fn of_files(
        paths: &mut dyn Iterator<Item = PathBuf>,
        opening: &Opening,
    ) -> Result<Self> {
        let mut headers = HeaderReader::default();
        let mut tables = EntryTables::default();
        let mut parts = Vec::new();
        let mut files = Vec::new();
        let mut listing = Listing { format: opening.format, ..Listing::default() };
        let mut first = None;
        let mut metadata = None;
        let paths = paths.collect_vec();
        let has_many = paths.len() > 1;
        for (row, given) in (0..).zip(paths) {
            let opened = open_all(&given, opening, &mut headers, &mut listing.folders);
            let of_row = |error: Error| match has_many && is_one_row(&given, opening) {
                true => error.with_row(row).with_row_name(&given.to_string_lossy()),
                false => error,
            };
            for (path, opened) in opened.map_err(of_row)? {
                let (first_path, family) =
                    first.get_or_insert_with(|| (path.clone(), opened.family()));
                require!(
                    opened.family() == *family,
                    "{}: it cannot be mixed with {}, which is another kind of file",
                    path.display(),
                    first_path.display()
                );
                let part = match opened {
                    Opened::Table(file, _) => {
                        files.push(file);
                        continue;
                    }
                    Opened::Array(part) => part,
                    Opened::Checkpoint(part, own) => {
                        metadata.get_or_insert(own);
                        part
                    }
                };
                parts.push(Part { entries: tables.shared(part.entries.clone()), ..part });
            }
            if !files.is_empty() {
                listing.paths.push(given);
            }
        }
        let (_, format) = first.ok_or_else(|| invalid!("no files were given"))?;
        if !files.is_empty() {
            return Self::of_table_files(files, format, listing);
        }
        let mut metadata = metadata.unwrap_or_default();
        // It describes the folder that a file is in, and so no result.
        Arc::make_mut(&mut metadata).remove(folder::WRITTEN_KEY);
        let are_named = format != InputFormat::Npy;
        let tensors = Tensors::new(parts, are_named, are_named.then_some(Arrangement::Stack));
        Ok(Self::of(Content::Tensors(Tensors { metadata, opening: opening.clone(), ..tensors })))
    }
}
