//! The features that the first records of some files have.

use std::collections::BTreeMap;

use super::{example::Feature, framing::records};
use crate::{
    Result,
    error::{invalid, require},
    table::{
        MOST_COLUMNS, Origin, TableOptions,
        origin::{Access, Size},
    },
};

const SAMPLED_BYTES: usize = 256 << 10;
/// What a record takes in a file beside its bytes.
const FRAME_BYTES: usize = 16;

/// What is known of one feature.
pub(super) struct Found {
    pub has_strings: bool,
    /// Its least and most values, in the records where it has any.
    pub least: usize,
    pub most: usize,
}

#[derive(Default)]
pub(super) struct Survey {
    pub found: BTreeMap<Vec<u8>, Found>,
    /// An estimate for all the files.
    pub size: Size,
}

impl Survey {
    pub fn take(origins: &[Origin], options: &TableOptions) -> Result<Self> {
        let mut survey = Self::default();
        for (index, origin) in origins.iter().enumerate() {
            let wanted = SAMPLED_BYTES >> index.min(4);
            let sample = survey.read(origin, &|_, bytes| bytes < wanted)?;
            survey.size += origin.estimate(sample, sample.bytes < wanted as u64)?;
        }
        // A feature without a value may be text, a number or a list. Only a later record can tell.
        let is_open = |(name, found): (&Vec<u8>, &Found)| {
            let is_named = |names: &[String]| names.iter().any(|it| it.as_bytes() == name);
            let is_wanted = options.columns.is_empty() || is_named(&options.columns);
            found.most == 0 && is_wanted && !is_named(&options.exclude_columns)
        };
        let goes_on = |survey: &Self, _| survey.found.iter().any(is_open);
        for origin in origins {
            if goes_on(&survey, 0) {
                survey.read(origin, &goes_on)?;
            }
        }
        Ok(survey)
    }

    /// Reads while it `goes_on` after so many bytes, and returns how many bytes and records it read.
    fn read(&mut self, origin: &Origin, goes_on: &dyn Fn(&Self, usize) -> bool) -> Result<Size> {
        let name = origin.name();
        let mut records = records(origin, Access::Sample)?;
        let mut bytes = 0;
        let mut rows = 0;
        while goes_on(self, bytes)
            && let Some(record) = records.next().transpose()?
        {
            bytes += record.len() + FRAME_BYTES;
            rows += 1;
            let each = Feature::default().each(&record, |feature| {
                self.add(feature);
                (self.found.len() <= MOST_COLUMNS).then_some(())
            });
            require!(
                self.found.len() <= MOST_COLUMNS,
                "{name}: it is over the limit of 50,000 features"
            );
            each.ok_or_else(|| invalid!("{name} record {rows}: it is not a tf.train.Example"))?;
        }
        Ok(Size { bytes: bytes as u64, rows })
    }

    fn add(&mut self, feature: &Feature<'_>) {
        let unseen = Found { has_strings: false, least: usize::MAX, most: 0 };
        let found = self.found.entry(feature.name.into()).or_insert(unseen);
        found.has_strings |= !feature.strings.is_empty();
        if feature.len() > 0 {
            found.least = found.least.min(feature.len());
            found.most = found.most.max(feature.len());
        }
    }
}
