//! What the JSON files that outlive a release have in common.

use serde_json::Value;

/// One kind of such a file, and the version of it that is written.
#[derive(Debug, Clone, Copy)]
pub struct StoredFormat {
    /// The value of its field `kind`.
    pub kind: &'static str,
    /// The latest version. Every earlier one must be read too.
    pub version: u64,
}

impl StoredFormat {
    /// Puts the kind and the version before the fields of an object.
    pub fn stamp(self, fields: Value) -> Value {
        let mut file = serde_json::json!({ "kind": self.kind, "version": self.version });
        for (name, value) in fields.as_object().into_iter().flatten() {
            file[name] = value.clone();
        }
        file
    }

    /// Refuses a file of another kind or a later version, in words that follow its name.
    pub fn check(self, file: &Value) -> Result<(), String> {
        if file["kind"] != self.kind {
            return Err(format!("is damaged, or is no {}", self.kind));
        }
        check_version(&file["version"], self.version)
    }
}

pub(crate) fn check_version(found: &Value, latest: u64) -> Result<(), String> {
    match found.as_u64() {
        Some(version) if version > latest => {
            Err(format!("has version {version}, and this aggplan reads up to {latest}"))
        }
        Some(1..) => Ok(()),
        _ => Err("is damaged: its version is no positive whole number".into()),
    }
}

/// The CRC-32 of a value as compact JSON with sorted keys, so that no formatter changes it.
pub fn checksum(value: &Value) -> u32 {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    crc32fast::hash(sorted.to_string().as_bytes())
}
