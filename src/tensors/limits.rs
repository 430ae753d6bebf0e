//! The limits on checkpoints, and JSON that is refused as soon as it passes one.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};

/// That of safetensors itself. It is also that of an index and of a pickle.
pub(super) const MOST_HEADER_BYTES: u64 = 100_000_000;
/// Mixtures of experts with a trillion weights have under a third of this.
pub(super) const MOST_TENSORS: usize = 500_000;
pub(super) const TOO_MANY_TENSORS: &str = "it is over the limit of 500,000 tensors";

/// Of all that is compressed in a checkpoint, which goes to a temporary file.
pub(super) const MOST_INFLATED_BYTES: u64 = 256 << 30;

/// A JSON object with no more fields than a checkpoint may have tensors, and its metadata.
pub(super) struct Bounded<V>(pub BTreeMap<String, V>);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Bounded<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(PhantomData))
    }
}

struct Fields<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for Fields<V> {
    type Value = Bounded<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut fields = BTreeMap::new();
        let mut count = 0;
        while let Some((name, value)) = object.next_entry::<String, V>()? {
            if name != "__metadata__" {
                count += 1;
            }
            if count > MOST_TENSORS {
                return Err(A::Error::custom(TOO_MANY_TENSORS));
            }
            fields.insert(name, value);
        }
        Ok(Bounded(fields))
    }
}
