//! What the cells of a column show: whether it holds numbers, and with which decimal mark.

use itertools::Itertools;

use super::{
    cells::Delimiter,
    spelling::{Kind, Mark, Spelling, last_digit},
};

#[derive(Clone, Default)]
pub(super) struct Evidence {
    pub numbers: usize,
    pub texts: usize,
    /// The numbers that can only be read with a decimal point, and with a decimal comma.
    pub points: usize,
    pub commas: usize,
    /// Whether a number cannot be read until the mark is known.
    is_doubtful: bool,
    /// Whether it has such as `1.234` between commas, where that is hardly a thousand.
    suggests_point: bool,
    /// What the finest digit after a point, and after a comma, is worth.
    finest_after_point: Option<f64>,
    finest_after_comma: Option<f64>,
}

fn finer(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(f64::min)
}

impl Evidence {
    pub fn add(&mut self, cell: &[u8], kind: Kind, delimiter: Delimiter) {
        let Kind::Number(mark) = kind else {
            self.texts += usize::from(kind == Kind::Text);
            return;
        };
        self.numbers += 1;
        match mark {
            Mark::None => return,
            Mark::Point => self.points += 1,
            Mark::Comma => self.commas += 1,
            Mark::DoubtfulComma => self.is_doubtful = true,
            Mark::DoubtfulPoint => {
                self.is_doubtful |= delimiter == Delimiter::SEMICOLON;
                self.suggests_point |= delimiter == Delimiter::COMMA;
            }
        }
        if cell.contains(&b'.') {
            self.finest_after_point = finer(self.finest_after_point, Some(last_digit(cell, b'.')));
        }
        if cell.contains(&b',') {
            self.finest_after_comma = finer(self.finest_after_comma, Some(last_digit(cell, b',')));
        }
    }

    /// Adds what another file shows of the same column.
    pub fn merge(&mut self, other: &Self) {
        self.numbers += other.numbers;
        self.texts += other.texts;
        self.points += other.points;
        self.commas += other.commas;
        self.is_doubtful |= other.is_doubtful;
        self.suggests_point |= other.suggests_point && other.commas == 0;
        self.finest_after_point = finer(self.finest_after_point, other.finest_after_point);
        self.finest_after_comma = finer(self.finest_after_comma, other.finest_after_comma);
    }

    pub fn is_numeric(&self) -> bool {
        self.numbers >= self.texts
    }

    pub fn is_empty(&self) -> bool {
        self.numbers + self.texts == 0
    }

    /// Whether it would be refused for want of a decimal mark.
    pub fn lacks_mark(&self) -> bool {
        self.is_numeric() && self.is_doubtful && self.own_spelling().is_none()
    }

    pub fn own_spelling(&self) -> Option<Spelling> {
        if self.points + self.commas == 0 {
            None
        } else if self.points >= self.commas || self.suggests_point {
            Some(Spelling::Point)
        } else {
            Some(Spelling::Comma)
        }
    }

    /// Its decimal mark in a file with this delimiter. Failing its own, it takes the one that is
    /// `shared` by the other columns in use.
    pub fn spelling(
        &self,
        given: Option<char>,
        shared: Option<Spelling>,
        delimiter: Delimiter,
    ) -> Spelling {
        match (given, self.own_spelling(), shared) {
            (Some(','), ..) => Spelling::Comma,
            (Some(_), ..) => Spelling::Point,
            (None, Some(own), _) => own,
            (None, None, Some(Spelling::Point)) => Spelling::Point,
            // Between commas, a quoted "1,2" is as likely to be a list.
            (None, None, Some(shared)) if delimiter != Delimiter::COMMA => shared,
            _ => Spelling::Unknown { has_semicolons: delimiter == Delimiter::SEMICOLON },
        }
    }

    /// What its numbers were rounded to, or 0 if they are whole.
    pub fn step(&self, spelling: Spelling) -> f64 {
        let finest = if spelling == Spelling::Comma {
            self.finest_after_comma
        } else {
            self.finest_after_point
        };
        finest.unwrap_or(0.0)
    }
}

/// The decimal mark of these columns, if all that show one agree.
pub(super) fn shared_spelling<'e>(columns: impl Iterator<Item = &'e Evidence>) -> Option<Spelling> {
    columns.filter_map(Evidence::own_spelling).dedup().exactly_one().ok()
}
