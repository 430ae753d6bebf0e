//! Surveys: one reading of a table that counts its rows and numbers its keys, and stores no row.
//!
//! Passes then read the table themselves, and look its keys up as they decode. Executors can each survey
//! some splits, and then know where any row is.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Keys, Numberer};
use crate::{
    Result,
    coordinator::Session,
    error::require,
    storage::refused_memory,
    table::{
        Batch, Dropped, Feed, Findings, Key, KeyForm, KeyType, Reading, RowKeys, SharedDictionary,
        Strings, Usage, Use, ValueRules,
    },
};

#[derive(Clone)]
pub(crate) struct Survey {
    pub is_on_cluster: bool,
    /// It has one once it has run.
    pub census: Option<Arc<Census>>,
}

/// What a survey found of a whole table.
pub(crate) struct Census {
    pub counts: Counts,
    /// All the keys, if the table has any.
    pub dictionary: Option<Arc<SharedDictionary>>,
}

impl Census {
    /// What a task must know of one: the rows of each split, and the keys in the order of their groups.
    pub fn of_splits(split_rows: Vec<u64>, keys: Option<Strings>) -> Result<Self> {
        let counts = Counts { rows: split_rows.iter().sum(), split_rows, ..Counts::default() };
        let Some(keys) = keys else { return Ok(Self { counts, dictionary: None }) };
        let shared = SharedDictionary::new(u64::MAX);
        let mut dictionary = shared.write();
        for group in 0..keys.len() {
            let added = dictionary.add(Key::of(keys.get(group)));
            added.ok_or_else(|| refused_memory(dictionary.bytes()))?;
        }
        drop(dictionary);
        Ok(Self { counts, dictionary: Some(shared) })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// The rows that take part, and those of them in each split if splits were marked.
    pub rows: u64,
    pub split_rows: Vec<u64>,
    pub dropped: Dropped,
    /// What executors found. Their passes stop at their last row, and so never see a footnote.
    pub findings: Findings,
    /// The rows that make groups, though they weigh nothing.
    weightless: u64,
}

/// What a survey found of some splits.
#[derive(Serialize, Deserialize)]
pub(crate) struct PartialCensus {
    counts: Counts,
    /// In order of first appearance.
    keys: Strings,
    types: Vec<Option<KeyType>>,
}

/// How a survey reads a table.
#[derive(Clone)]
pub(crate) struct Scope {
    pub feed: Feed,
    pub usage: Usage,
}

impl Scope {
    /// It reads only the keys, unless other columns decide which rows count.
    pub fn new(feed: &Feed, rules: ValueRules, usage: &Usage, is_on_cluster: bool) -> Self {
        // Tasks must know exactly which rows are theirs.
        let needs_weights = is_on_cluster && usage.uses.contains(&Use::CommonWeights);
        match feed.keys_alone() {
            Some(feed) if !rules.may_drop_rows() && !needs_weights => {
                Self { feed, usage: Usage::default() }
            }
            _ => Self { feed: feed.clone(), usage: usage.clone() },
        }
    }
}

pub(crate) struct Surveyor {
    keys: Option<Numberer>,
    counts: Counts,
}

impl Surveyor {
    /// It has `room` bytes for keys.
    pub fn new(session: &Session<'_>, feed: &Feed, room: u64) -> Self {
        let names = feed.names(&feed.projection.keys);
        let folder = &session.runtime.0.temp_dir;
        let keys = (!names.is_empty()).then(|| Numberer::without_labels(names, room, folder));
        Self { keys, counts: Counts::default() }
    }

    /// Whether it has met more keys than fit, so that it is of no use.
    pub fn is_full(&self) -> bool {
        self.keys.as_ref().is_some_and(Numberer::is_full)
    }

    /// Reads a table, or the splits that the reading names, unless it [is full](Self::is_full) before.
    pub fn read(
        &mut self,
        session: &Session<'_>,
        feed: &Feed,
        reading: &mut Reading,
        threads: usize,
    ) -> Result<()> {
        // A row that weighs nothing makes a group all the same, so it is only left uncounted.
        let leaves_out_weightless = std::mem::take(&mut reading.leaves_out_weightless);
        let weights = reading.uses.iter().position(|&usage| usage == Use::CommonWeights);
        let weights = weights.filter(|_| leaves_out_weightless);
        reading.dictionary = self.keys.as_ref().map(Numberer::dictionary);
        let reading = &*reading;
        reading.run_with_progress(session, feed, threads, |batch| {
            self.counts.add(&batch, weights);
            if let Some(keys) = &mut self.keys {
                keys.push(&batch)?;
            }
            if self.is_full() {
                reading.stop();
            }
            Ok(())
        })
    }

    /// What it has found, for the driver.
    pub fn into_partial(mut self, findings: Findings) -> Result<PartialCensus> {
        self.counts.findings = findings;
        let Some(numberer) = self.keys else {
            return Ok(PartialCensus {
                counts: self.counts,
                keys: Strings::default(),
                types: Vec::new(),
            });
        };
        let types = numberer.types().to_vec();
        let (keys, _) = numberer.into_dictionary()?;
        Ok(PartialCensus { counts: self.counts, keys: keys.joined()?, types })
    }

    /// Takes in what was found of the next splits.
    pub fn merge(&mut self, PartialCensus { counts, keys, types }: PartialCensus) -> Result<()> {
        self.counts.rows += counts.rows;
        self.counts.split_rows.extend(counts.split_rows);
        self.counts.dropped.append(&counts.dropped);
        self.counts.findings.merge(counts.findings);
        self.counts.weightless += counts.weightless;
        let Some(numberer) = &mut self.keys else { return Ok(()) };
        let rows = keys.len();
        let keys = RowKeys { form: KeyForm::Joined(keys), types };
        numberer.push(&Batch { rows, keys, ..Batch::default() })
    }

    pub fn finish(self, feed: &Feed) -> Result<(Census, Option<Keys>)> {
        let Self { keys, counts } = self;
        let why_no_rows = match counts.weightless {
            0 => counts.dropped.why_no_rows(),
            _ => "weights must not all be zero",
        };
        require!(counts.rows > 0, "{}: {why_no_rows}", feed.name());
        let (keys, dictionary) = keys.map(Numberer::into_dictionary).transpose()?.unzip();
        Ok((Census { counts, dictionary }, keys))
    }
}

impl Counts {
    /// `weights` is the column of numbers in which a 0 keeps a row from taking part.
    fn add(&mut self, batch: &Batch, weights: Option<usize>) {
        if batch.starts_split {
            return self.split_rows.push(0);
        }
        let mut rows = (batch.rows - batch.left_out.len()) as u64;
        if let Some(weights) = weights.and_then(|column| batch.numbers.get(column)) {
            let weightless = batch.stretches().flatten().filter(|&row| weights[row] == 0.0).count();
            rows -= weightless as u64;
            self.weightless += weightless as u64;
        }
        self.rows += rows;
        if let Some(of_split) = self.split_rows.last_mut() {
            *of_split += rows;
        }
        self.dropped.append(&batch.dropped);
    }
}
