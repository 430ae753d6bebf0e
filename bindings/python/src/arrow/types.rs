//! What Arrow's format strings say of a column.

use aggplan::frame::ColumnKind;

use super::ffi::{Array, Schema};

/// The scale of a decimal goes into the length of its text, so it has a limit. 256 bits have 76 digits.
const MOST_SCALE: i32 = 1000;

pub struct Field {
    pub name: String,
    pub kind: ColumnKind,
    pub(super) storage: Storage,
}

/// How the integers of a buffer are stored.
#[derive(Clone, Copy)]
pub(super) struct Width {
    pub bytes: usize,
    pub is_signed: bool,
}

/// What an integer stands for. A `unit` is in nanoseconds.
#[derive(Clone, Copy)]
pub(super) enum Quantity {
    Number,
    Decimal { scale: i32 },
    Date { units_in_a_day: i64 },
    Time { unit: i64 },
    Timestamp { unit: i64, is_utc: bool },
    Duration { unit: i64 },
}

/// Where the bytes of a string are found.
#[derive(Clone, Copy)]
pub(super) enum Strings {
    Offsets(Width),
    Views,
    Fixed { bytes: usize },
}

#[derive(Clone)]
pub(super) enum Storage {
    Null,
    Boolean,
    /// A byte for each, which is true unless it is 0.
    ByteBoolean,
    Integer(Width, Quantity),
    /// Polars' UInt128.
    WideUnsigned,
    Float {
        bytes: usize,
    },
    /// Of 256 bits.
    WideDecimal {
        scale: i32,
    },
    Text(Strings),
    Binary(Strings),
    Uuid,
    Dictionary {
        indices: Width,
        values: Box<Self>,
    },
    Runs {
        ends: Width,
        values: Box<Self>,
    },
    Other,
}

fn signed(bytes: usize) -> Width {
    Width { bytes, is_signed: true }
}

fn integer(format: &str) -> Option<Width> {
    let bytes = match format {
        "c" | "C" => 1,
        "s" | "S" => 2,
        "i" | "I" => 4,
        "l" | "L" => 8,
        // Polars' Int128.
        "_pli128" => 16,
        _ => return None,
    };
    Some(Width { bytes, is_signed: !format.starts_with(char::is_uppercase) })
}

/// From "PRECISION,SCALE" or "PRECISION,SCALE,BITS".
fn decimal(parameters: &str) -> Option<Storage> {
    let mut parameters = parameters.split(',').skip(1);
    let scale = parameters.next()?.parse().ok()?;
    if !(-MOST_SCALE..=MOST_SCALE).contains(&scale) {
        return None;
    }
    let bytes = match parameters.next().unwrap_or("128") {
        "32" => 4,
        "64" => 8,
        "128" => 16,
        "256" => return Some(Storage::WideDecimal { scale }),
        _ => return None,
    };
    Some(Storage::Integer(signed(bytes), Quantity::Decimal { scale }))
}

/// From a letter for the kind, one for the unit, and for a timestamp a colon and its time zone.
fn temporal(format: &[u8]) -> Option<Storage> {
    let (bytes, quantity) = match *format {
        [b'd', b'D'] => (4, Quantity::Date { units_in_a_day: 1 }),
        [b'd', b'm'] => (8, Quantity::Date { units_in_a_day: 86_400_000 }),
        [b't', unit @ (b's' | b'm')] => (4, Quantity::Time { unit: nanoseconds(unit)? }),
        [b't', unit] => (8, Quantity::Time { unit: nanoseconds(unit)? }),
        [b's', unit, b':', ref zone @ ..] => {
            (8, Quantity::Timestamp { unit: nanoseconds(unit)?, is_utc: !zone.is_empty() })
        }
        [b'D', unit] => (8, Quantity::Duration { unit: nanoseconds(unit)? }),
        _ => return None,
    };
    Some(Storage::Integer(signed(bytes), quantity))
}

fn nanoseconds(unit: u8) -> Option<i64> {
    match unit {
        b's' => Some(1_000_000_000),
        b'm' => Some(1_000_000),
        b'u' => Some(1000),
        b'n' => Some(1),
        _ => None,
    }
}

impl Storage {
    fn of(schema: &Schema) -> Option<Self> {
        let format = schema.format();
        if let Some(values) = schema.dictionary() {
            return Some(Self::Dictionary {
                indices: integer(&format)?,
                values: Self::of(values)?.into(),
            });
        }
        if format == "c" && schema.extension() == Some(b"arrow.bool8") {
            return Some(Self::ByteBoolean);
        }
        if let Some(width) = integer(&format) {
            return Some(Self::Integer(width, Quantity::Number));
        }
        Some(match &*format {
            "n" => Self::Null,
            "b" => Self::Boolean,
            "_plu128" => Self::WideUnsigned,
            "e" => Self::Float { bytes: 2 },
            "f" => Self::Float { bytes: 4 },
            "g" => Self::Float { bytes: 8 },
            "u" => Self::Text(Strings::Offsets(signed(4))),
            "U" => Self::Text(Strings::Offsets(signed(8))),
            "vu" => Self::Text(Strings::Views),
            "w:16" if schema.extension() == Some(b"arrow.uuid") => Self::Uuid,
            // The bytes of any other extension may be anything, even pointers.
            _ if schema.extension().is_some() => return None,
            "z" => Self::Binary(Strings::Offsets(signed(4))),
            "Z" => Self::Binary(Strings::Offsets(signed(8))),
            "vz" => Self::Binary(Strings::Views),
            "+r" => {
                let mut children = schema.children();
                let ends = integer(&children.next()?.format())?;
                Self::Runs { ends, values: Self::of(children.next()?)?.into() }
            }
            _ => match format.split_once(':') {
                Some(("d", parameters)) => decimal(parameters)?,
                Some(("w", bytes)) => Self::Binary(Strings::Fixed { bytes: bytes.parse().ok()? }),
                _ => temporal(format.strip_prefix('t')?.as_bytes())?,
            },
        })
    }

    fn kind(&self) -> ColumnKind {
        match self {
            Self::Null => ColumnKind::Numbers,
            Self::Boolean | Self::ByteBoolean | Self::WideUnsigned => ColumnKind::Data,
            Self::Float { .. } | Self::WideDecimal { .. } => ColumnKind::Data,
            Self::Integer(_, Quantity::Number | Quantity::Decimal { .. }) => ColumnKind::Data,
            Self::Integer(..) | Self::Text(_) | Self::Binary(_) | Self::Uuid => ColumnKind::Keys,
            Self::Dictionary { values, .. } | Self::Runs { values, .. } => values.kind(),
            Self::Other => ColumnKind::Other,
        }
    }

    /// Whether an array has the parts that this storage needs.
    pub fn fits(&self, array: &Array) -> bool {
        let buffers = array.buffer_count();
        match self {
            Self::Null | Self::Other => true,
            Self::Text(Strings::Offsets(_)) | Self::Binary(Strings::Offsets(_)) => buffers == 3,
            Self::Text(Strings::Views) | Self::Binary(Strings::Views) => buffers >= 3,
            Self::Dictionary { values, .. } => {
                buffers == 2 && array.dictionary().is_some_and(|it| values.fits(it))
            }
            Self::Runs { values, .. } => {
                array.child(0).is_some_and(|ends| ends.buffer_count() == 2)
                    && array.child(1).is_some_and(|it| values.fits(it))
            }
            _ => buffers == 2,
        }
    }
}

impl Field {
    pub(super) fn of(schema: &Schema) -> Self {
        let storage = Storage::of(schema).unwrap_or(Storage::Other);
        let is_unknown = schema.extension().is_some() && !matches!(storage, Storage::ByteBoolean);
        let kind = match storage.kind() {
            // Its numbers stand for something else, such as pandas' periods.
            ColumnKind::Data if is_unknown => ColumnKind::Numbers,
            kind => kind,
        };
        Self { name: schema.name().into(), kind, storage }
    }
}
