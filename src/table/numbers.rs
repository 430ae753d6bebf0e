//! Numbers as spreadsheets write them, with a decimal point or comma and with thousands apart.

use itertools::Itertools;

const GROUP_MARKS: [char; 7] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_'];

/// Reads `cell` with this decimal mark, taking the other of point and comma to set thousands apart.
pub(crate) fn parse(cell: &str, decimal: char) -> Option<f64> {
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

pub(crate) fn looks_numeric(cell: &str) -> bool {
    parse(cell, '.').or(parse(cell, ',')).is_some()
}
