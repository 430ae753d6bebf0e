//! Outputs on standard output.

use std::io::{Result, Write};

use crate::{DType, Output, Outputs, Tensor, aggregators::Tile};
use itertools::Itertools;
use serde_json::json;

/// A tensor with more values is printed in brief.
pub const PREVIEW_VALUES: usize = 100;
/// For a job that may have groups.
pub const TABLE_VALUES: usize = 1000;
const MOST_LINES: usize = 50;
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
        if !(output.columns().is_empty() && output.keys().is_empty()) && output.tensors().len() == 1
        {
            table(output, out)?;
            continue;
        }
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
                    number(&tensor.as_tile(), index, Style::Text, out)?;
                    write!(out, ", ")?;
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

/// An output with named columns or with keys, as aligned cells. One long row runs down the page.
fn table(output: &Output, out: &mut impl Write) -> Result<()> {
    let values = output.tensors()[0].as_tile();
    let shape = output.shapes().next().unwrap_or_default();
    let (list_name, list) = output.list().unzip();
    // With groups and a list, there is a line for each group and number.
    let has_both = list.is_some() && (shape.len() > 2 || !output.keys().is_empty());
    let (line_axes, column_axes) = shape.split_at(if has_both { 2 } else { 1 });
    let all_lines: usize = line_axes.iter().product();
    let lines_of_group = list.map_or(1, <[f64]>::len);
    let width = column_axes.iter().product::<usize>().max(1);
    let shown = values.columns().div_ceil(width).min(all_lines).min(MOST_LINES);
    let is_one_row = shape.len() == 1 && output.keys().is_empty() && list.is_none();
    let mut lines = Vec::new();
    if !is_one_row {
        let mut titles =
            output.keys().iter().map(|key| visible(key.name().as_bytes())).collect_vec();
        titles.extend(list_name.map(String::from));
        for at in 0..width.min(values.columns()) {
            titles.push(match output.columns().get(at) {
                _ if column_axes.is_empty() => output.name().into(),
                Some(name) => visible(name.as_bytes()),
                None => at.to_string(),
            });
        }
        lines.push(titles);
    }
    for line in 0..shown {
        let group = line / lines_of_group;
        let keys =
            (0..output.keys().len()).filter_map(|column| output.key_values(column).nth(group));
        let mut cells = keys.map(|key| visible(key.unwrap_or(b"null"))).collect_vec();
        cells.extend(list.map(|list| format!("{:?}", list[line % list.len()])));
        if is_one_row && let Some(name) = output.columns().get(line) {
            cells.push(visible(name.as_bytes()));
        }
        for index in line * width..values.columns().min((line + 1) * width) {
            let mut text = Vec::new();
            number(&values, index, Style::Text, &mut text)?;
            cells.push(visible(&text));
        }
        lines.push(cells);
    }
    writeln!(out, "{}: {} {shape:?}", output.name(), values.dtype())?;
    aligned(&lines, out)?;
    if shown < all_lines || values.columns() < shown * width {
        writeln!(out, "  ...; -o {}=FILE.csv writes all of it", output.name())?;
    }
    Ok(())
}

/// A text with its control characters escaped.
fn visible(bytes: &[u8]) -> String {
    let mut text = String::new();
    for character in String::from_utf8_lossy(bytes).chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// Lines of cells, in as many columns as the first has.
fn aligned(lines: &[Vec<String>], out: &mut impl Write) -> Result<()> {
    // A longer cell pushes the rest of its own line aside.
    const WIDEST: usize = 1000;
    let widest = |column: usize| {
        let cells = lines.iter().filter_map(|line| line.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0).min(WIDEST)
    };
    let widths = (0..lines.first().map_or(0, Vec::len)).map(widest).collect_vec();
    for line in lines {
        let text: String =
            line.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        writeln!(out, "{}", text.trim_end())?;
    }
    Ok(())
}

/// Beside the outputs stand `@columns` and `@keys`, if there are any. No output has such a name.
pub fn json(outputs: &Outputs, out: &mut impl Write) -> Result<()> {
    let values = |tensor: &Tensor, out: &mut dyn Write| {
        nested(&tensor.as_tile(), tensor.shape(), 0, Style::Json, out)
    };
    write!(out, "{{")?;
    members(outputs.iter(), Output::name, out, |output, out| match output.tensors() {
        [tensor] if tensor.name().is_empty() => values(tensor, out),
        tensors => object(tensors, out, values),
    })?;
    if let Some(columns) = outputs.iter().map(Output::columns).find(|columns| !columns.is_empty()) {
        write!(out, ", \"@columns\": {}", json!(columns))?;
    }
    if let Some(output) = outputs.iter().find(|output| !output.keys().is_empty()) {
        write!(out, ", \"@keys\": {{")?;
        for (column, field) in output.keys().iter().enumerate() {
            let comma = if column > 0 { ", " } else { "" };
            let keys = output.key_values(column).map(|key| json!(key.map(String::from_utf8_lossy)));
            write!(out, "{comma}{}: [{}]", json!(field.name()), keys.format(", "))?;
        }
        write!(out, "}}")?;
    }
    writeln!(out, "}}")
}

fn object(
    tensors: &[Tensor],
    out: &mut dyn Write,
    value: impl Fn(&Tensor, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    write!(out, "{{")?;
    members(tensors.iter(), Tensor::name, out, value)?;
    write!(out, "}}")
}

fn members<'i, T: 'i>(
    items: impl Iterator<Item = &'i T>,
    name: fn(&T) -> &str,
    out: &mut dyn Write,
    value: impl Fn(&T, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    for (index, item) in items.enumerate() {
        write!(out, "{}{}: ", if index > 0 { ", " } else { "" }, json!(name(item)))?;
        value(item, out)?;
    }
    Ok(())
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
