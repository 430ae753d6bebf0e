//! Aggregates whole client reports under several intrinsics at once.

use alloc::{format, vec::Vec};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{
    Aggregator, Error, ErrorKind, Intrinsic, Level, Registry, Result, StateReader, StateWriter,
    Tensor, builtin::GROUP_BY, error::require,
};

/// Folds each client's report into several intrinsics as it arrives, from any number of threads.
///
/// A call that fails changes nothing, so a report is applied entirely or not at all. Once it has
/// reported, been merged into another or been aborted, every call fails with [`ErrorKind::Aborted`].
#[derive(Debug)]
pub struct CheckpointAggregator {
    /// All the intrinsics as one, to which its serialized state is tied.
    configuration: Intrinsic,
    level: Level,
    aggregators: Mutex<Option<Vec<Aggregator>>>,
}

const STATE_VERSION: u32 = 1;

fn finished() -> Error {
    Error::new(ErrorKind::Aborted, "the aggregation has finished")
}

impl CheckpointAggregator {
    /// Makes an aggregator for each intrinsic.
    pub fn new(
        registry: &Registry,
        intrinsics: impl IntoIterator<Item = Intrinsic>,
    ) -> Result<Self> {
        let configuration =
            intrinsics.into_iter().fold(Intrinsic::new("checkpoint"), Intrinsic::nest);
        require!(!configuration.nested.is_empty(), "there must be at least one intrinsic");
        let mut names: Vec<_> =
            configuration.flatten(|it| &it.outputs).into_iter().map(|spec| &spec.name).collect();
        names.sort_unstable();
        if let Some(twice) = names.windows(2).find(|pair| pair[0] == pair[1] && !pair[0].is_empty())
        {
            return Err(crate::error::invalid!("there are two outputs `{}`", twice[0]));
        }
        let aggregators =
            configuration.nested.iter().map(|intrinsic| registry.create(intrinsic.clone()));
        let aggregators = Mutex::new(Some(aggregators.collect::<Result<_>>()?));
        Ok(Self { configuration, level: registry.level(), aggregators })
    }

    /// Restores what [`serialize`](Self::serialize) or [`partition`](Self::partition) gave for the same intrinsics.
    pub fn deserialize(
        registry: &Registry,
        intrinsics: impl IntoIterator<Item = Intrinsic>,
        state: &[u8],
    ) -> Result<Self> {
        let empty = Self::new(registry, intrinsics)?;
        let mut reader = StateReader::begin(&empty.configuration, STATE_VERSION, state)?;
        let restored = empty
            .configuration
            .nested
            .iter()
            .map(|it| registry.deserialize(it.clone(), reader.bytes()?));
        let aggregators = Mutex::new(Some(restored.collect::<Result<_>>()?));
        reader.end()?;
        Ok(Self { aggregators, ..empty })
    }

    fn lock(&self) -> MutexGuard<'_, Option<Vec<Aggregator>>> {
        // A panic of an aggregator may have left a report half applied.
        self.aggregators.lock().unwrap_or_else(
            |poisoned: PoisonError<MutexGuard<'_, Option<_>>>| {
                let mut aggregators = poisoned.into_inner();
                *aggregators = None;
                aggregators
            },
        )
    }

    fn with<T>(&self, work: impl FnOnce(&mut [Aggregator]) -> Result<T>) -> Result<T> {
        work(self.lock().as_mut().ok_or_else(finished)?)
    }

    /// Takes in one client's tensors, which are found by name. Others are ignored. A NaN or an
    /// infinity in anything but a key is refused.
    pub fn accumulate(&self, report: &[Tensor]) -> Result<()> {
        let inputs = self.configuration.nested.iter().map(|it| self.inputs_of(it, report));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.with(|aggregators| {
            for (aggregator, inputs) in aggregators.iter().zip(&inputs) {
                aggregator.validate(inputs)?;
            }
            for (aggregator, inputs) in aggregators.iter_mut().zip(&inputs) {
                aggregator.accumulate(inputs)?;
            }
            Ok(())
        })
    }

    /// The tensors of a report that one intrinsic takes, in its order.
    fn inputs_of<'r>(
        &self,
        intrinsic: &Intrinsic,
        report: &'r [Tensor],
    ) -> Result<Vec<&'r Tensor>> {
        let keys = if intrinsic.uri == GROUP_BY { intrinsic.inputs.len() } else { 0 };
        let mut tensors = Vec::new();
        for (at, spec) in intrinsic.flatten(|it| &it.inputs).into_iter().enumerate() {
            let Some(tensor) = report.iter().find(|tensor| tensor.name() == spec.name) else {
                let message = format!("the report has no tensor `{}`", spec.name);
                return Err(Error::new(ErrorKind::NotFound, message));
            };
            require!(
                at < keys || tensor.as_tile().is_finite(self.level),
                "`{}` holds a NaN or an infinity",
                spec.name
            );
            tensors.push(tensor);
        }
        Ok(tensors)
    }

    /// Takes in all that `other` has, which finishes it. Both must have the same intrinsics.
    pub fn merge(&self, other: &Self) -> Result<()> {
        require!(!core::ptr::eq(self, other), "an aggregator cannot be merged into itself");
        require!(
            self.configuration == other.configuration,
            "cannot merge aggregators whose intrinsics differ"
        );
        // Always in the same order, so that two merges cannot wait for each other.
        let mut own;
        let mut others;
        if core::ptr::from_ref(self) < other {
            own = self.lock();
            others = other.lock();
        } else {
            others = other.lock();
            own = self.lock();
        }
        let earlier = own.as_mut().ok_or_else(finished)?;
        let later = others.take().ok_or_else(finished)?;
        for (earlier, later) in earlier.iter_mut().zip(later) {
            if let Err(error) = earlier.merge(later) {
                // Only an aggregator of a user's own can fail here, and then half a merge must not be reported.
                *own = None;
                return Err(error);
            }
        }
        Ok(())
    }

    /// The number of reports accumulated or merged.
    pub fn input_count(&self) -> Result<u64> {
        self.with(|aggregators| Ok(aggregators[0].input_count()))
    }

    /// Whether [`report`](Self::report) would succeed.
    pub fn can_report(&self) -> bool {
        self.with(|aggregators| Ok(aggregators.iter().all(Aggregator::can_report))).unwrap_or(false)
    }

    /// Each output that has a name. It finishes the aggregator, unless it fails.
    pub fn report(&self) -> Result<Vec<Tensor>> {
        let mut aggregators = self.lock();
        let reports = aggregators.as_ref().ok_or_else(finished)?.iter().map(Aggregator::reported);
        let reports = reports.collect::<Result<Vec<_>>>()?;
        *aggregators = None;
        Ok(reports.into_iter().flatten().filter(|tensor| !tensor.name().is_empty()).collect())
    }

    /// Its state as bytes. It can go on afterwards.
    pub fn serialize(&self) -> Result<Vec<u8>> {
        self.with(|aggregators| Ok(self.joined(aggregators.iter().map(Aggregator::serialize))))
    }

    /// Splits its groups by their keys into `parts` states. Every intrinsic must be a grouping.
    pub fn partition(&self, parts: usize) -> Result<Vec<Vec<u8>>> {
        let mut each: Vec<_> = self
            .with(|all| all.iter().map(|it| it.partition(parts).map(Vec::into_iter)).collect())?;
        Ok((0..parts).map(|_| self.joined(each.iter_mut().filter_map(Iterator::next))).collect())
    }

    /// Finishes it without a report, and frees its state.
    pub fn abort(&self) {
        *self.lock() = None;
    }

    fn joined(&self, states: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
        let mut writer = StateWriter::begin(&self.configuration, STATE_VERSION);
        for state in states {
            writer.bytes(&state);
        }
        writer.end()
    }
}
