//! A model folder, which is written under a temporary name beside its target.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;

use super::{
    Companions, OutputLayout, check_replaceable, headers,
    pending_file::{resolved, write_ahead},
    replaceable::Written,
    temporary,
};
use crate::{
    Error, Result,
    error::require,
    tensors::folder::{CONFIG, Config, Contents, WeightFiles},
};

/// What transformers has long used.
const SHARD_BYTES: u64 = 5_000_000_000;
/// Further shards are opened for each write.
const MOST_OPEN_SHARDS: usize = 16;

pub(crate) struct PendingFolder {
    /// As the user spelled it.
    pub(super) path: PathBuf,
    pub(super) target: PathBuf,
    pub(super) temporary: TempDir,
    _lock: File,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    /// Only the first few stay open.
    handle: Option<File>,
}

/// Where the values of a tensor start.
#[derive(Clone, Copy, Default)]
pub(super) struct TensorStart {
    pub shard: usize,
    pub offset: u64,
}

/// The tensors that go into one folder or subfolder.
#[derive(Default)]
struct Component {
    files: WeightFiles,
    segments: Vec<usize>,
}

/// By their prefixes, each with its tensors in their order.
fn components(output: &OutputLayout) -> BTreeMap<&str, Component> {
    let segments = &output.layout.segments;
    let mut components = BTreeMap::<&str, Component>::new();
    for segment in output.segments_as_given() {
        let source = output.companions.folder.as_ref();
        let source = source.and_then(|it| it.component_of(&segments[segment].name));
        let component = components.entry(source.map_or("", |it| &it.prefix)).or_insert_with(|| {
            let is_own = source.is_none_or(|it| it.prefix.is_empty());
            let own = if is_own { output.companions.weights.clone() } else { None };
            let files = own.or(source.map(|it| it.files.clone())).unwrap_or_default();
            Component { files, segments: Vec::new() }
        });
        component.segments.push(segment);
    }
    components
}

/// The tensors of each file of a component.
fn shards(output: &OutputLayout, component: &Component, metadata_bytes: usize) -> Vec<Vec<usize>> {
    if !component.files.may_be_sharded() {
        return vec![component.segments.clone()];
    }
    let most = output.shard_bytes.unwrap_or(SHARD_BYTES).saturating_sub(40 + metadata_bytes as u64);
    let mut shards = Vec::<Vec<usize>>::new();
    let mut room = 0;
    for &segment in &component.segments {
        let shape = output.shape(segment);
        let info = json!({ "dtype": "BF16", "shape": shape, "data_offsets": [u64::MAX, u64::MAX] });
        // No description of it in a header is longer.
        let widest = json!({ output.tensor_name(segment): info });
        let bytes = output.bytes(segment) + widest.to_string().len() as u64;
        if bytes > room {
            shards.push(Vec::new());
            room = most;
        }
        room = room.saturating_sub(bytes);
        shards.last_mut().expect("one was just made").push(segment);
    }
    shards
}

/// The template's config of a component, changed to describe the result.
fn config(output: &OutputLayout, prefix: &str, component: &Component) -> Result<Config> {
    let companions = &output.companions;
    let mut config = companions.json(&format!("{prefix}{CONFIG}"))?.unwrap_or_default();
    if companions.untied.contains(prefix) {
        config.untie();
    }
    let dtypes = component.segments.iter().map(|&segment| output.dtype(segment));
    if let Ok(dtype) = dtypes.filter(|it| it.is_float()).all_equal_value() {
        config.set_dtype(dtype);
    }
    if prefix.is_empty() {
        for (pointer, value) in &companions.edits.config {
            config.set(pointer, &value.to_string()).map_err(|error| error.within(CONFIG))?;
        }
    }
    Ok(config)
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_dir() {
        for entry in fs::read_dir(path)? {
            sync_tree(&entry?.path())?;
        }
    }
    File::open(path)?.sync_all()
}

impl PendingFolder {
    pub fn create(path: &Path) -> Result<Self> {
        let target = resolved(path);
        let old = fs::metadata(&target).ok();
        require!(
            old.as_ref().is_none_or(fs::Metadata::is_dir),
            "{}: this is not a folder",
            path.display()
        );
        let made = temporary::create(&target, |builder, folder| {
            let made = builder.permissions(fs::Permissions::from_mode(0o777)).tempdir_in(folder)?;
            match File::open(&made) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
                handle => Ok(Some((made, handle?))),
            }
        });
        let (temporary, _lock) = made.map_err(Error::io(path))?;
        if let Some(old) = old {
            fs::set_permissions(temporary.path(), old.permissions()).map_err(Error::io(path))?;
        }
        Ok(Self { path: path.into(), target, temporary, _lock, shards: Vec::new() })
    }

    /// Writes all but the values. Returns where each segment goes.
    pub(super) fn lay_out(&mut self, output: &OutputLayout) -> Result<Vec<TensorStart>> {
        let components = components(output);
        let mut written = Written::default();
        for prefix in components.keys() {
            written.add_component(prefix);
        }
        for path in self.companions(&output.companions)? {
            let (prefix, _) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            let component = components.get(prefix);
            let bytes = match component {
                Some(component) if path[prefix.len()..] == *CONFIG => {
                    self.put(&path, config(output, prefix, component)?.text().as_bytes())?
                }
                _ => self.put_companion(&path, &output.companions)?,
            };
            written.add_file(&path, bytes, component.is_some());
        }
        if output.companions.folder.as_ref().is_some_and(|it| resolved(&it.path) == self.target) {
            written.leave_to_user(&self.target)?;
        }
        let mut metadata = BTreeMap::clone(&output.layout.metadata);
        // transformers refuses a file that does not say this.
        metadata.entry("format".into()).or_insert("pt".into());
        written.put_into(&mut metadata);
        let mut places = vec![TensorStart::default(); output.layout.segments.len()];
        for (prefix, component) in &components {
            self.lay_out_weights(output, prefix, component, &metadata, &mut places)?;
        }
        self.check_target()?;
        Ok(places)
    }

    fn lay_out_weights(
        &mut self,
        output: &OutputLayout,
        prefix: &str,
        component: &Component,
        metadata: &BTreeMap<String, String>,
        places: &mut [TensorStart],
    ) -> Result<()> {
        let shards = shards(output, component, json!(metadata).to_string().len());
        let mut listed = BTreeMap::new();
        for (segments, number) in shards.iter().zip(1..) {
            let name = match shards.len() {
                1 => component.files.single(),
                count => component.files.shard(number, count),
            };
            let header = headers::safetensors(output, segments, prefix, metadata)?;
            let path = format!("{prefix}{name}");
            let file = self.create_file(&path)?;
            let shard = self.shards.len();
            self.shards.push(Shard {
                path: self.temporary.path().join(path),
                handle: (shard < MOST_OPEN_SHARDS).then_some(file),
            });
            for piece in &header.pieces {
                self.write(shard, piece.offset, &piece.bytes)?;
            }
            for (&segment, offset) in segments.iter().zip(header.offsets) {
                places[segment] = TensorStart { shard, offset };
                listed.insert(&output.tensor_name(segment)[prefix.len()..], name.clone());
            }
        }
        if shards.len() > 1 {
            let sizes = component.segments.iter().map(|&segment| output.bytes(segment));
            let index =
                json!({ "metadata": { "total_size": sizes.sum::<u64>() }, "weight_map": listed });
            let path = format!("{prefix}{}", component.files.index());
            self.put(&path, format!("{index:#}\n").as_bytes())?;
        }
        Ok(())
    }

    fn create_file(&self, path: &str) -> Result<File> {
        let path = self.temporary.path().join(path);
        let folder = path.parent().expect("it is in the temporary folder");
        fs::create_dir_all(folder).map_err(Error::io(&self.path))?;
        File::create_new(&path).map_err(Error::io(&self.path))
    }

    /// Not `fs::copy`, which would pass on the permissions of a cache that is read-only.
    fn put(&self, path: &str, mut content: impl io::Read) -> Result<u64> {
        let mut file = self.create_file(path)?;
        io::copy(&mut content, &mut file).map_err(Error::io(&self.path))
    }

    /// The paths of all files but the weights. It makes the template's empty folders.
    fn companions(&self, companions: &Companions) -> Result<BTreeSet<String>> {
        let mut paths = BTreeSet::new();
        paths.extend(companions.copies.keys().chain(companions.edits.files.keys()).cloned());
        let Some(folder) = &companions.folder else { return Ok(paths) };
        let contents = Contents::of(&folder.path)?;
        for path in &contents.empty_folders {
            fs::create_dir_all(self.temporary.path().join(path)).map_err(Error::io(&self.path))?;
        }
        for path in contents.files.into_iter().filter(|path| !companions.dropped.contains(path)) {
            let source = folder.path.join(&path);
            if fs::metadata(&source).map_err(Error::io(&source))?.is_file() {
                paths.insert(path);
            }
        }
        Ok(paths)
    }

    fn put_companion(&self, path: &str, companions: &Companions) -> Result<u64> {
        if let Some(text) = companions.edits.files.get(path) {
            return self.put(path, text.as_bytes());
        }
        if let Some(copy) = companions.copies.get(path) {
            return self.put(path, copy.bytes()?);
        }
        let folder = companions.folder.as_ref().expect("any other file is the template's");
        let source = folder.path.join(path);
        self.put(path, File::open(&source).map_err(Error::io(&source))?)
    }

    pub fn write(&self, shard: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let Shard { path, handle } = &self.shards[shard];
        let written = match handle {
            Some(file) => write_ahead(file, offset, bytes),
            None => File::options()
                .write(true)
                .open(path)
                .and_then(|file| write_ahead(&file, offset, bytes)),
        };
        written.map_err(|cause| Error::io(&self.path)(cause))
    }

    /// Also looks again at what is to be replaced.
    pub fn sync(&self) -> Result<()> {
        sync_tree(self.temporary.path()).map_err(Error::io(&self.path))?;
        self.check_target()
    }

    fn check_target(&self) -> Result<()> {
        check_replaceable(&self.target, &self.path, Some(self.temporary.path()))
    }
}
