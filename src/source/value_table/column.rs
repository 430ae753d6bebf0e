//! One column of a small table as numbers.

use crate::{
    Result,
    error::invalid,
    table::numbers::{looks_numeric, parse},
};

/// Parses the cells on these lines with the one decimal mark that fits them all.
pub(super) fn parse_column(cells: &[(u64, &str)], separator: u8) -> Result<Vec<f64>> {
    if let Some((line, cell)) = cells.iter().find(|(_, cell)| !looks_numeric(cell)) {
        return Err(match cell.is_empty() {
            true => invalid!("line {line} has no value"),
            false => invalid!(
                "line {line}: {:?} is not a number",
                cell.chars().take(40).collect::<String>()
            ),
        });
    }
    let with =
        |decimal| cells.iter().map(|(_, cell)| parse(cell, decimal)).collect::<Option<Vec<_>>>();
    let (with_point, with_comma) = match (with('.'), with(',')) {
        (Some(with_point), Some(with_comma)) => (with_point, with_comma),
        (Some(values), None) | (None, Some(values)) => return Ok(values),
        (None, None) => {
            let line = |decimal| {
                cells
                    .iter()
                    .find(|(_, cell)| parse(cell, decimal).is_none())
                    .map_or(0, |cell| cell.0)
            };
            return Err(invalid!(
                "line {} has a decimal point, but line {} a decimal comma",
                line(','),
                line('.')
            ));
        }
    };
    let differing =
        (0..cells.len()).filter(|&row| with_point[row].to_bits() != with_comma[row].to_bits());
    // Only where semicolons separate cells is `1.234` as likely to be a thousand.
    match differing.into_iter().find(|&row| separator == b';' || cells[row].1.contains(',')) {
        None => Ok(with_point),
        Some(row) => {
            let ((line, cell), a, b) = (cells[row], with_point[row], with_comma[row]);
            Err(invalid!(
                "line {line}: {cell:?} may be {a} or {b}; write it without a thousands mark, or with a fourth decimal"
            ))
        }
    }
}
