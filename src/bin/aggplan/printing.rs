//! Outputs on standard output.

use std::io::{Result, Write};

use aggplan::{DType, Output, Outputs, Tensor, aggregators::Tile};
use serde_json::json;

/// A tensor with more values is printed in brief.
pub const PREVIEW_VALUES: usize = 100;
const BRIEF_VALUES: usize = 6;
const MOST_TENSORS: usize = 20;

/// JSON has no NaN or infinity, so there they are the text that `float()` and `Number()` read.
#[derive(Clone, Copy)]
enum Style {
    Text,
    Json,
}

pub fn text(outputs: &Outputs, out: &mut impl Write) -> Result<()> {
    for output in outputs.iter() {
        for (tensor, shape) in output.tensors().iter().zip(output.shapes()).take(MOST_TENSORS) {
            let name = if tensor.name().is_empty() {
                String::new()
            } else {
                format!("[{:?}]", tensor.name())
            };
            write!(out, "{}{name}: {} {shape:?} = ", output.name(), tensor.dtype())?;
            if shape.iter().map(|&length| length.max(1)).product::<usize>() <= PREVIEW_VALUES {
                nested(&tensor.as_tile(), shape, 0, Style::Text, out)?;
            } else {
                write!(out, "[")?;
                for index in 0..BRIEF_VALUES.min(tensor.as_tile().columns()) {
                    number(&tensor.as_tile(), index, Style::Text, out)
                        .and_then(|()| write!(out, ", "))?;
                }
                write!(out, "...]")?;
            }
            writeln!(out)?;
        }
        if let more @ 1.. = output.tensors().len().saturating_sub(MOST_TENSORS) {
            writeln!(out, "{}: and {more} more tensors", output.name())?;
        }
    }
    Ok(())
}

pub fn json(outputs: &Outputs, out: &mut impl Write) -> Result<()> {
    let values = |tensor: &Tensor, out: &mut dyn Write| {
        nested(&tensor.as_tile(), tensor.shape(), 0, Style::Json, out)
    };
    object(outputs.iter(), Output::name, out, |output, out| match output.tensors() {
        [tensor] if tensor.name().is_empty() => values(tensor, out),
        tensors => object(tensors.iter(), Tensor::name, out, values),
    })?;
    writeln!(out)
}

fn object<'i, T: 'i>(
    items: impl Iterator<Item = &'i T>,
    name: fn(&T) -> &str,
    out: &mut dyn Write,
    value: impl Fn(&T, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    write!(out, "{{")?;
    for (index, item) in items.enumerate() {
        write!(out, "{}{}: ", if index > 0 { ", " } else { "" }, json!(name(item)))?;
        value(item, out)?;
    }
    write!(out, "}}")
}

fn nested(
    values: &Tile<'_>,
    shape: &[usize],
    start: usize,
    style: Style,
    out: &mut dyn Write,
) -> Result<()> {
    let Some((&length, inner)) = shape.split_first() else {
        return number(values, start, style, out);
    };
    write!(out, "[")?;
    for index in 0..length {
        write!(out, "{}", if index > 0 { ", " } else { "" })?;
        nested(values, inner, start + index * inner.iter().product::<usize>(), style, out)?;
    }
    write!(out, "]")
}

fn number(values: &Tile<'_>, index: usize, style: Style, out: &mut dyn Write) -> Result<()> {
    let value = values.float(0, index);
    match (values.integer(0, index), values.dtype(), style) {
        (Some(integer), DType::Bool, _) => write!(out, "{}", integer != 0),
        (Some(integer), ..) => write!(out, "{integer}"),
        (_, _, Style::Json) if value.is_nan() => write!(out, "\"NaN\""),
        (_, _, Style::Json) if value.is_infinite() => {
            write!(out, "\"{}Infinity\"", if value < 0.0 { "-" } else { "" })
        }
        (_, DType::F64, _) | (_, _, Style::Json) => write!(out, "{value:?}"),
        _ => write!(out, "{:?}", value as f32),
    }
}
