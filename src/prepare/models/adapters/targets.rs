//! What the tensors of a job's rows are to an adapter.

use std::collections::BTreeMap;

use super::{lookup::Base, naming::Naming};
use crate::{
    DType, Result, Tensor,
    prepare::models::tying::is_of_tokens,
    tensors::{
        Entry, Factor, Product, Store,
        adapter::{Module, ModuleKind},
    },
};

/// What the path of a layer has if it is in one expert of a mixture.
pub(crate) const EXPERTS: &str = ".experts.";

/// Each is by the name of its tensor in the rows.
#[derive(Default)]
pub(crate) struct Targets {
    pub layers: BTreeMap<String, Layer>,
    /// The tensors that some adapter holds whole.
    pub saved: BTreeMap<String, Saved>,
    /// Without a base, what is added to a bias, with the name of its layer.
    pub biases: BTreeMap<String, String>,
}

/// A weight whose change is written as two factors.
#[derive(Clone)]
pub(crate) struct Layer {
    /// What PEFT's keys call its module. It has none if only kohya's name is known.
    pub stem: Option<String>,
    /// The names of A, B and kohya's alpha in the first adapter that has it.
    pub keys: Option<LayerKeys>,
    pub is_embedding: bool,
    /// Whether the weight has a row for each input.
    pub is_transposed: bool,
    pub outputs: usize,
    /// The shape of A after its rank.
    pub input_shape: Vec<usize>,
    /// The largest rank that an adapter has here, or 0.
    pub rank: usize,
    /// That of its factors.
    pub dtype: DType,
}

#[derive(Clone)]
pub(crate) struct LayerKeys {
    pub down: String,
    pub up: String,
    pub alpha: Option<String>,
}

pub(crate) struct Saved {
    /// What the adapter's model calls it.
    pub path: String,
    /// What the adapter's file calls it.
    pub key: String,
}

/// Factors in fewer bits would not hold a combination exactly.
fn at_least_f32(dtypes: [DType; 2]) -> DType {
    if dtypes.contains(&DType::F64) { DType::F64 } else { DType::F32 }
}

impl Layer {
    pub(super) fn of(module: &Module, is_transposed: bool) -> Self {
        Self {
            stem: (module.kind != ModuleKind::Kohya).then(|| module.stem.clone()),
            keys: Some(LayerKeys {
                down: module.down.name.clone(),
                up: module.up.name.clone(),
                alpha: module.alpha.as_ref().map(|alpha| alpha.name.clone()),
            }),
            is_embedding: module.kind == ModuleKind::Embedding,
            is_transposed,
            outputs: module.outputs(),
            input_shape: module.down.shape[1..].into(),
            rank: module.rank(),
            dtype: at_least_f32([module.down.dtype, module.up.dtype]),
        }
    }

    /// The rows and the columns of its weight as a matrix.
    pub fn matrix(&self) -> [usize; 2] {
        let inputs = self.input_shape.iter().product();
        if self.is_transposed { [inputs, self.outputs] } else { [self.outputs, inputs] }
    }

    /// What a module adds to its weight.
    pub(super) fn product(&self, module: &Module) -> Product {
        let rank = module.rank();
        let down = Factor {
            entry: module.down.clone(),
            rank,
            length: module.inputs(),
            is_rank_first: true,
        };
        let up = Factor {
            entry: module.up.clone(),
            rank,
            length: module.outputs(),
            is_rank_first: false,
        };
        let [left, right] = if self.is_transposed { [down, up] } else { [up, down] };
        Product { left, right, scale: module.scale.into() }
    }
}

impl Targets {
    /// The first adapter's layer stays, with the largest rank and dtype.
    pub(super) fn add_layer(&mut self, tensor: &str, layer: Layer) -> &Layer {
        let known = self.layers.entry(tensor.into()).or_insert_with(|| layer.clone());
        known.rank = known.rank.max(layer.rank);
        known.dtype = at_least_f32([known.dtype, layer.dtype]);
        known
    }

    pub(super) fn add_saved(&mut self, tensor: &str, path: &str, key: &str) {
        self.saved
            .entry(tensor.into())
            .or_insert_with(|| Saved { path: path.into(), key: key.into() });
    }

    /// Gives all paths the spelling of the loaded model, whichever the adapters and the base's files had.
    pub(super) fn rename(&mut self, naming: Naming) {
        for stem in self.layers.values_mut().filter_map(|layer| layer.stem.as_mut()) {
            *stem = naming.module(stem);
        }
        for saved in self.saved.values_mut() {
            saved.path = naming.tensor(&saved.path);
        }
    }

    /// Adds the weights of a base that look like those of linear layers and convolutions. An embedding may be
    /// the head too, which factors would not reach, so it is no layer.
    pub(super) fn add_likely_layers(&mut self, base: &Base<'_, '_>) {
        for entry in base.part.entries.iter().filter(|it| it.dtype.is_float() && it.len() > 0) {
            let Some(module) = entry.name.strip_suffix(".weight") else { continue };
            let own = module.rsplit('.').next().unwrap_or(module);
            let is_embedding = is_of_tokens(entry)
                || ["emb", "wpe", "relative_attention_bias"].iter().any(|it| own.contains(it));
            let is_transposed = base.is_transposed(entry);
            let (outputs, input_shape) = match entry.shape[..] {
                _ if is_embedding => continue,
                [inputs, outputs] if is_transposed => (outputs, vec![inputs]),
                // A convolution of one input is one in groups, which PEFT cannot merge.
                [] | [_] | [_, 1, _, ..] => continue,
                [outputs, ref input_shape @ ..] => (outputs, input_shape.into()),
            };
            self.layers.entry(entry.name.clone()).or_insert(Layer {
                stem: Some(module.into()),
                keys: None,
                is_embedding: false,
                is_transposed,
                outputs,
                input_shape,
                rank: 0,
                dtype: at_least_f32([entry.dtype; 2]),
            });
        }
    }
}

/// What `lora_bias` adds to a bias, as a product with the number 1 in the store `one`.
pub(super) fn bias_product(module: &Module, bias: &Entry, one: usize) -> Result<Product> {
    let one = Entry { store: one, ..Entry::new("", DType::F64, &[1])? };
    Ok(Product {
        left: Factor { entry: one, rank: 1, length: 1, is_rank_first: true },
        right: Factor {
            entry: bias.clone(),
            rank: 1,
            length: module.outputs(),
            is_rank_first: true,
        },
        scale: module.scale.into(),
    })
}

/// A store of the number 1.
pub(super) fn store_of_one() -> Store<'static> {
    Store::Owned([Tensor::new(&[1], &[1.0f64]).expect("it has one value")].into(), 0)
}
