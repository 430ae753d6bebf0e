//! Finds the factory of an intrinsic by its URI.

use alloc::{boxed::Box, collections::BTreeMap, format, string::String, sync::Arc};

use crate::{
    Accumulator, Aggregator, Description, Error, ErrorKind, GroupedAccumulator, Grouping,
    Intrinsic, Level, Result, error::require,
};

/// Makes the accumulators of one URI. Both methods refuse a malformed intrinsic.
pub trait Factory: Send + Sync {
    /// Describes the accumulator that would take `rows` contributions.
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description>;

    /// Makes an empty accumulator. `registry` has the SIMD level, and makes nested intrinsics.
    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>>;

    /// Makes one accumulator for all groups, if the [`Description`] offers that. A runtime otherwise
    /// makes one for each group, and with missing values for each column.
    fn create_grouped(
        &self,
        intrinsic: &Intrinsic,
        _grouping: Grouping,
        _registry: &Registry,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        Err(Error::new(
            ErrorKind::Unimplemented,
            format!("`{}` has no grouped form", intrinsic.uri),
        ))
    }
}

/// A map from URI to [`Factory`]. It is a plain value, and cheap to clone.
#[derive(Clone)]
pub struct Registry {
    level: Level,
    entries: Arc<BTreeMap<String, Entry>>,
}

#[derive(Clone)]
struct Entry {
    factory: Arc<dyn Factory>,
    is_builtin: bool,
}

impl Registry {
    /// Makes a registry with no factories.
    pub fn empty(level: Level) -> Self {
        Self { level, entries: Arc::default() }
    }

    pub(crate) fn add_builtin(&mut self, uri: &str, factory: impl Factory + 'static) {
        self.insert(uri, Entry { factory: Arc::new(factory), is_builtin: true });
    }

    fn insert(&mut self, uri: &str, entry: Entry) {
        Arc::make_mut(&mut self.entries).insert(uri.into(), entry);
    }

    /// The SIMD level for kernels.
    pub fn level(&self) -> Level {
        self.level
    }

    /// Adds a factory under a URI that is not taken.
    pub fn register(&mut self, uri: &str, factory: impl Factory + 'static) -> Result<()> {
        if self.entries.contains_key(uri) {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("`{uri}` is registered")));
        }
        self.insert(uri, Entry { factory: Arc::new(factory), is_builtin: false });
        Ok(())
    }

    /// Whether a URI names an aggregator that every process has.
    pub fn is_builtin(&self, uri: &str) -> bool {
        self.entries.get(uri).is_some_and(|entry| entry.is_builtin)
    }

    /// The registered URIs, sorted.
    pub fn uris(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Describes the aggregator that would take `rows` contributions.
    pub fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        self.factory(&intrinsic.uri)?.describe(intrinsic, rows)
    }

    /// Makes an empty aggregator.
    pub fn create(&self, intrinsic: impl Into<Arc<Intrinsic>>) -> Result<Aggregator> {
        let intrinsic = intrinsic.into();
        let accumulator = self.factory(&intrinsic.uri)?.create(&intrinsic, self)?;
        Ok(Aggregator::new(intrinsic, accumulator))
    }

    /// Makes an empty accumulator of several groups, for an intrinsic whose [`Description`] offers one.
    pub fn create_grouped(
        &self,
        intrinsic: &Intrinsic,
        grouping: Grouping,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        let factory = self.factory(&intrinsic.uri)?;
        require!(
            factory.describe(intrinsic, u32::MAX.into())?.grouped_bytes.is_some(),
            "`{}` has no grouped form",
            intrinsic.uri
        );
        factory.create_grouped(intrinsic, grouping, self)
    }

    /// Restores an aggregator of this intrinsic from [`Aggregator::serialize`].
    pub fn deserialize(
        &self,
        intrinsic: impl Into<Arc<Intrinsic>>,
        state: &[u8],
    ) -> Result<Aggregator> {
        self.create(intrinsic)?.restored(state)
    }

    fn factory(&self, uri: &str) -> Result<&dyn Factory> {
        let unknown = || Error::new(ErrorKind::NotFound, format!("no aggregator is named `{uri}`"));
        self.entries.get(uri).map(|entry| entry.factory.as_ref()).ok_or_else(unknown)
    }
}

impl core::fmt::Debug for Registry {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_set().entries(self.uris()).finish()
    }
}
