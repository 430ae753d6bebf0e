//! The kinds of value as types, so that Rust checks the axes of a built program.

pub(super) mod sealed {
    pub trait Sealed {}
}

/// A kind of value, as a type.
pub trait Axes: Copy + sealed::Sealed {}

/// A kind that can be aggregated across rows.
pub trait HasRows: Axes {
    /// The kind that is left.
    type Reduced: Axes;
}

/// A kind that can be reduced within a row.
pub trait HasColumns: Axes {
    /// The kind that is left.
    type Reduced: Axes;
}

/// Combines two kinds element by element.
pub trait Join<Other: Axes>: Axes {
    /// The kind with the axes of both.
    type Joined: Axes;
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident: $($other:ident => $joined:ident),*;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy)]
        pub enum $kind {}
        impl sealed::Sealed for $kind {}
        impl Axes for $kind {}
        impl Join<Scalar> for $kind { type Joined = $kind; }
        impl Join<Dynamic> for $kind { type Joined = Dynamic; }
        $(impl Join<$other> for $kind { type Joined = $joined; })*
    )*};
}

kinds! {
    /// One number.
    Scalar: PerRow => PerRow, PerColumn => PerColumn, Stack => Stack;
    /// A number for each row.
    PerRow: PerRow => PerRow, PerColumn => Stack, Stack => Stack;
    /// A number for each column.
    PerColumn: PerRow => Stack, PerColumn => PerColumn, Stack => Stack;
    /// Rows by columns.
    Stack: PerRow => Stack, PerColumn => Stack, Stack => Stack;
    /// A kind that is checked when the program is built, for programs made at run time.
    Dynamic: PerRow => Dynamic, PerColumn => Dynamic, Stack => Dynamic;
}

macro_rules! reductions {
    ($($trait:ident: $($kind:ident => $reduced:ident),*;)*) => {
        $($(impl $trait for $kind { type Reduced = $reduced; })*)*
    };
}

reductions! {
    HasRows: Stack => PerColumn, PerRow => Scalar, Dynamic => Dynamic;
    HasColumns: Stack => PerRow, PerColumn => Scalar, Dynamic => Dynamic;
}
