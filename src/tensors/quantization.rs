//! Gives each f8 tensor of a model its scales, and refuses codes whose scales are not understood.

use std::collections::{HashMap, HashSet};

use itertools::izip;
use serde_json::{Value, json};

use super::{
    Entry,
    encoding::ValueEncoding,
    float8::Float8,
    scales::{Blocks, Scales},
};
use crate::{DType, Error, Result, error::invalid};

/// What follows the name of the codes in that of their scales. Despite its name, the first is a factor too.
const SCALE_ENDINGS: [&str; 2] = ["_scale_inv", "_scale"];
/// How a layer in f8 scales its inputs, or an attention its cache. Decoded weights have no use for these.
const ACTIVATION_SCALES: [&str; 11] = [
    "activation_scale",
    "down_proj_activation_scale",
    "gate_up_proj_activation_scale",
    "input_scale",
    "input_scale_ub",
    "output_scale",
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "prob_scale",
];
/// Parts of the names under which other schemes keep what their codes need.
const SIGNS_OF_SCHEMES: [&str; 4] = ["scale", "zero_point", "quant", "g_idx"];

/// What a config says of weights that are f8 codes with scales.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Scheme {
    /// The rows and columns of a block. Layers may differ in them.
    block_sizes: Vec<[usize; 2]>,
}

impl Scheme {
    /// Nothing, if a `quantization_config` is of another kind.
    pub fn of(config: &Value) -> Option<Self> {
        let sizes: Vec<Value> = match config["quant_method"].as_str()? {
            "fp8" | "fbgemm_fp8" => vec![config["weight_block_size"].clone()],
            "compressed-tensors" => compressed_tensors_sizes(config)?,
            _ => return None,
        };
        let mut block_sizes = Vec::new();
        for size in sizes.into_iter().filter(|size| !size.is_null()) {
            let size: [u32; 2] = serde_json::from_value(size).ok()?;
            if size.contains(&0) {
                return None;
            }
            block_sizes.push(size.map(|len| len as usize));
        }
        Some(Self { block_sizes })
    }

    /// Adds the scheme of another part of the model.
    pub fn extend(&mut self, other: Self) {
        self.block_sizes.extend(other.block_sizes);
    }
}

/// The size of the blocks of each group of layers, if all are plain f8.
fn compressed_tensors_sizes(config: &Value) -> Option<Vec<Value>> {
    let is_rotated = config["transform_config"].as_object().is_some_and(|it| !it.is_empty());
    if is_rotated {
        return None;
    }
    let mut sizes = Vec::new();
    for group in config["config_groups"].as_object()?.values() {
        let weights = &group["weights"];
        if weights["type"] != "float" || weights["num_bits"] != 8 {
            return None;
        }
        sizes.push(match weights["strategy"].as_str() {
            Some("block") => weights["block_structure"].clone(),
            Some("group") => json!([1, weights["group_size"]]),
            Some("channel") => json!([1, u32::MAX]),
            _ => json!([u32::MAX, u32::MAX]),
        });
    }
    Some(sizes)
}

/// What is known of a model beside its tensors.
#[derive(Default)]
pub(crate) struct Quantization {
    pub(super) scheme: Option<Scheme>,
    /// The dtype of the model before it was quantized.
    pub(super) dtype: Option<DType>,
}

impl Quantization {
    /// The tensors of a model with their scales attached, and without the tensors that were scales.
    /// Nothing, if the model has no f8 in it.
    pub fn attach_scales(&self, entries: &[Entry]) -> Result<Option<Vec<Entry>>> {
        if self.scheme.is_none() && !entries.iter().any(is_codes) {
            return Ok(None);
        }
        let by_name: HashMap<&str, &Entry> = entries.iter().map(|it| (&*it.name, it)).collect();
        let mut attached = HashSet::new();
        let mut scaled_layers = HashSet::new();
        let mut decoded = entries.to_vec();
        for codes in decoded.iter_mut().filter(|entry| is_codes(entry)) {
            // bf16 holds every f8, and is what such models are run in.
            codes.stands_for = Some(self.dtype.unwrap_or(DType::BF16));
            let find = |ending| by_name.get(&*format!("{}{ending}", codes.name));
            let Some(&tensor) = SCALE_ENDINGS.into_iter().find_map(find) else { continue };
            codes.scales = Some(self.scales(codes, tensor)?.into());
            attached.insert(&tensor.name);
            let (layer, _) = split(&tensor.name);
            let (outer_layer, _) = split(layer);
            scaled_layers.extend([layer, outer_layer]);
        }
        decoded.retain(|entry| {
            let (layer, last) = split(&entry.name);
            let is_of_activations =
                ACTIVATION_SCALES.contains(&last) && scaled_layers.contains(layer);
            !attached.contains(&entry.name) && !is_of_activations
        });
        self.check_all_applied(&decoded)?;
        Ok(Some(decoded))
    }

    fn scales(&self, codes: &Entry, tensor: &Entry) -> Result<Scales> {
        let mut tensor = tensor.clone();
        // Exponents were stored as bytes before the formats had a dtype for them.
        if tensor.dtype == DType::U8 {
            tensor.dtype = DType::F32;
            tensor.encoding.values = ValueEncoding::Float8(Float8::E8M0);
        }
        if !tensor.dtype.is_float() || is_codes(&tensor) {
            return Err(refusal(codes, format!("its scales {:?} are codes too", tensor.name)));
        }
        let stated = self.scheme.as_ref().map_or(&[][..], |scheme| &scheme.block_sizes);
        let Some(axes) = blocks(&codes.shape, &tensor.shape, stated) else {
            let reason = match stated.first() {
                Some(size) => format!("that does not fit blocks of {size:?}"),
                None => "no config.json of a model folder gives their weight_block_size".into(),
            };
            let shapes =
                format!("it has the shape {:?} and {:?} scales", codes.shape, tensor.shape);
            return Err(refusal(codes, format!("{shapes}, and {reason}")));
        };
        Ok(Scales::new(codes, tensor, axes))
    }

    /// Refuses a model in which some codes would be taken for weights.
    fn check_all_applied(&self, decoded: &[Entry]) -> Result<()> {
        let is_quantized = self.scheme.is_some() || decoded.iter().any(|it| it.scales.is_some());
        let mut codes_of_layer = HashMap::new();
        for codes in decoded.iter().filter(|entry| is_codes(entry)) {
            if is_quantized && codes.scales.is_none() {
                let missing = format!("{}{}", codes.name, SCALE_ENDINGS[0]);
                return Err(refusal(codes, format!("it has no scales, such as {missing:?}")));
            }
            codes_of_layer.insert(split(&codes.name).0, codes);
        }
        for other in decoded.iter().filter(|entry| !is_codes(entry)) {
            let (layer, last) = split(&other.name);
            if let Some(codes) = codes_of_layer.get(layer)
                && SIGNS_OF_SCHEMES.iter().any(|sign| last.contains(sign))
            {
                return Err(refusal(codes, format!("how {:?} applies is not known", other.name)));
            }
            let is_unused_scale = last.starts_with("weight_scale") || last.ends_with("_scale_inv");
            if is_quantized && is_unused_scale {
                return Err(refusal(other, "it scales no tensor in f8".into()));
            }
        }
        Ok(())
    }
}

fn refusal(entry: &Entry, reason: String) -> Error {
    let name = &entry.name;
    invalid!("the model is quantized, and {name:?} cannot be decoded: {reason}").with_tensor(name)
}

fn is_codes(entry: &Entry) -> bool {
    matches!(entry.encoding.values, ValueEncoding::Float8(format) if format != Float8::E8M0)
}

/// The name of a tensor's layer, and its name within that.
fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// How a grid of scales cuts each axis of the codes, unless that is in doubt.
fn blocks(shape: &[usize], grid: &[usize], stated: &[[usize; 2]]) -> Option<Vec<Blocks>> {
    let is_single = grid.iter().all(|&count| count == 1);
    if grid.len() > shape.len() && !is_single {
        return None;
    }
    // A grid of fewer axes has a scale for each row, or for each expert.
    let count = |axis: usize| grid.get(axis).copied().unwrap_or(1);
    if !stated.is_empty() && grid.len() == shape.len() && shape.len() >= 2 {
        return stated.iter().find_map(|&size| stated_blocks(shape, grid, size));
    }
    let of_axis = |(axis, &whole): (usize, &usize)| {
        let count = count(axis);
        let len = whole.checked_div(count)?.max(1);
        // Blocks are powers of two in practice, and no other power gives as many.
        let is_even = len * count == whole && len.is_power_of_two();
        let is_row_or_whole = count == 1 || count == whole;
        (is_row_or_whole || is_even).then_some(Blocks { len, count })
    };
    shape.iter().enumerate().map(of_axis).collect()
}

/// Blocks of this size in the last two axes, if the grid has one scale for each.
fn stated_blocks(shape: &[usize], grid: &[usize], size: [usize; 2]) -> Option<Vec<Blocks>> {
    let lens = std::iter::repeat_n(1, shape.len() - size.len()).chain(size);
    let of_axis = |(whole, &count, len): (&usize, &usize, usize)| {
        (whole.div_ceil(len) == count).then_some(Blocks { len, count })
    };
    izip!(shape, grid, lens).map(of_axis).collect()
}
