//! An output as an npz that is not compressed.

use super::{OutputLayout, archive::Archive, headers};
use crate::Result;

pub(super) fn write(output: &OutputLayout, archive: &mut Archive<'_>) -> Result<()> {
    for segment in output.segments_as_given() {
        let name = format!("{}.npy", output.tensor_name(segment));
        archive.start_member(&name, output.bytes(segment), 1)?;
        archive.write(&headers::npy(output, segment)?)?;
        archive.write_values(segment)?;
    }
    Ok(())
}
