//! How finely a table declares a column of keys. A result that has types keeps that.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum KeyWidth {
    /// Of an integer.
    Bits { bits: u8, is_signed: bool },
    /// Of a decimal, on both sides of its point.
    Digits(i32),
    /// Of a time or a timestamp, in nanoseconds.
    Unit(i32),
}

impl KeyWidth {
    /// That of a column which has one in some files, and the other in the rest.
    pub fn with(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Bits { bits, is_signed }, Self::Bits { bits: more, is_signed: other }) => {
                (is_signed == other).then_some(Self::Bits { bits: bits.max(more), is_signed })
            }
            (Self::Digits(one), Self::Digits(other)) => Some(Self::Digits(one.max(other))),
            (Self::Unit(one), Self::Unit(other)) => Some(Self::Unit(one.min(other))),
            _ => None,
        }
    }
}
