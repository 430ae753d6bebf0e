//! Numbers as spreadsheets write them, with a decimal point or comma and with thousands apart.

use itertools::Itertools;

use crate::{Result, error::invalid};

const GROUP_MARKS: [char; 7] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];

/// Reads `cell` with this decimal mark, taking the other of point and comma to set thousands apart.
fn parse(cell: &str, decimal: char) -> Option<f64> {
    let cell = cell.replace('−', "-");
    let unsigned = cell.strip_prefix(['-', '+']).unwrap_or(&cell);
    let (whole, fraction) = unsigned.split_once(decimal).unwrap_or((unsigned, ""));
    let other = if decimal == '.' { ',' } else { '.' };
    let groups = whole.split(|mark| mark == other || GROUP_MARKS.contains(&mark)).collect_vec();
    let is_group =
        |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(is_group);
    let point = if unsigned.contains(decimal) { "." } else { "" };
    let plain =
        format!("{}{}{point}{fraction}", &cell[..cell.len() - unsigned.len()], groups.concat());
    plain.parse().ok().filter(|_| groups.len() == 1 || is_grouped)
}

pub(super) fn looks_numeric(cell: &str) -> bool {
    parse(cell, '.').or(parse(cell, ',')).is_some()
}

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
