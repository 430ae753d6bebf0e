//! What becomes of each tensor of one output.

use super::{
    adapter,
    outcome::{FACTOR_STORE, Finished, INTERIM_STORE, OWN_STORES, Piece},
};
use crate::{
    DType, Result,
    factors::Wanted,
    prepare::routed::Routed,
    sink::OutputLayout,
    tensors::{Entry, Factor, LowRank, Part, Product, View},
};

/// How many values of an output are made and written at a time.
pub(crate) const VALUES_AT_ONCE: usize = 1 << 18;
/// That of one output.
#[derive(Clone)]
pub(crate) struct Finishing<'j> {
    /// The output as a model.
    pub(super) model: OutputLayout,
    pub writes_adapter: bool,
    pub base: Option<View<'j>>,
    /// For each segment of the job.
    pub treatments: Vec<Treatment>,
    /// The room for all factors.
    pub factor_bytes: u64,
    /// The largest that the output can be.
    pub largest: OutputLayout,
}

#[derive(Clone, Copy)]
pub(crate) enum Treatment {
    /// The base has it.
    Unchanged,
    Whole,
    Factored(Factoring),
}

/// How the change in one tensor becomes factors.
#[derive(Clone, Copy)]
pub(crate) struct Factoring {
    /// The rows and the columns of the tensor as a matrix, and of what the passes write for it.
    pub matrix: [usize; 2],
    pub interim: [usize; 2],
    pub wanted: Wanted,
    /// Its span, if the passes write its core.
    pub span: Option<usize>,
    /// Whether the weight has a row for each input, so that its left factor is A.
    pub is_transposed: bool,
    /// Where its factors go.
    pub(super) offset: u64,
}

/// What became of one tensor.
#[derive(Clone, Copy)]
pub(crate) enum Made {
    /// It is the base's.
    Nothing,
    Whole,
    /// Factors of this rank.
    Factors(usize),
}

impl Factoring {
    /// Its factors at some rank, stored as PEFT has them: A vector by vector, and B output by output.
    pub fn product(&self, rank: usize) -> Product {
        let factor = |length: usize, is_rank_first, offset| {
            let stored = Entry::unchecked("", DType::F64, &[rank * length]);
            Factor {
                entry: Entry { store: FACTOR_STORE, offset, ..stored },
                rank,
                length,
                is_rank_first,
            }
        };
        let [height, width] = self.matrix;
        let left = factor(height, self.is_transposed, self.offset);
        let right = factor(width, !self.is_transposed, self.offset + left.entry.bytes());
        Product { left, right, scale: 1.0.into() }
    }
}

impl Treatment {
    pub(super) fn most(&self) -> Made {
        match self {
            Self::Unchanged => Made::Nothing,
            Self::Whole => Made::Whole,
            Self::Factored(factoring) => Made::Factors(factoring.wanted.most()),
        }
    }
}

impl<'j> Finishing<'j> {
    /// What the passes of a job write in place of the output.
    pub fn interim(&self, routed: &Routed<'_>) -> OutputLayout {
        // A result that is cut loses far more than f32 does.
        let is_cut =
            self.writes_adapter && routed.setup.job.rank.is_some() && routed.on_cores.is_none();
        let widened = |&dtype: &DType| match dtype {
            DType::F64 => dtype,
            _ if !dtype.is_float() => dtype,
            _ if is_cut => DType::F32,
            _ => DType::F64,
        };
        let mut dtypes: Vec<_> = self.model.dtypes.iter().map(widened).collect();
        dtypes.truncate(routed.layout.bands.len());
        let segments = routed.layout.segments.len();
        let mut tied = self.model.tied.clone();
        tied.retain(|it| it.source < segments && it.copy < segments);
        OutputLayout {
            layout: routed.layout.clone(),
            dtypes,
            tied,
            has_copies: false,
            is_interim: true,
            ..self.model.clone()
        }
    }

    /// The part whose stores follow a finished result's own.
    pub fn further_stores<'f>(&'f self, routed: &'f Routed<'j>) -> Option<&'f Part<'j>> {
        let frozen = routed.setup.intake.models.adapted.as_ref()?.frozen.as_ref();
        self.base.as_ref().map(|base| &base.parts[0]).or(frozen)
    }

    /// The output, given what became of each tensor. Whole ones are where [`interim`](Self::interim) has them.
    pub fn finished(&self, routed: &Routed<'j>, made: &[Made]) -> Result<Finished> {
        let interim = self.interim(routed).entries();
        let interim = interim.into_iter().map(|entry| Entry { store: INTERIM_STORE, ..entry });
        let tensors =
            self.model.layout.segments.iter().zip(interim).zip(&self.treatments).zip(made);
        let mut results = Vec::new();
        for (((tensor, interim), treatment), made) in tensors {
            let stands_for = Some(self.model.dtypes[tensor.band]);
            results.push(match (made, treatment) {
                (&Made::Factors(rank), Treatment::Factored(it)) => Piece::Factors(it.product(rank)),
                (Made::Nothing, _) => Piece::Nothing,
                _ => Piece::Whole(Entry { shape: tensor.shape.clone(), stands_for, ..interim }),
            });
        }
        if self.writes_adapter {
            return adapter::finished(routed, &self.model, results);
        }
        let base = self.base.as_ref().expect("a model has a base");
        let mut entries = Vec::new();
        for (segment, result) in results.into_iter().enumerate() {
            let old = base.entry(0, segment).after_stores(OWN_STORES);
            entries.push(match result {
                Piece::Nothing => old,
                Piece::Whole(entry) => entry,
                Piece::Factors(product) => {
                    let made =
                        LowRank { addend: Some(old.clone()), product: Some(product), gains: None };
                    Entry::of_low_rank(&old.name, &old.shape, old.result_dtype(), made)?
                }
            });
        }
        Ok(Finished { entries, output: self.model.clone(), alphas: Vec::new() })
    }
}
