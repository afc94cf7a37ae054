//! The JSON of the types that write their own.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::units::{Size, Span};
use crate::{Digest, GridId, JobId, NodeId, SiteId, Text};

macro_rules! describe {
    ($($name:ident),+: $schema:tt) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

describe!(Digest, GridId, NodeId, SiteId: { "type": "string", "pattern": "^[0-9a-fA-F]{64}$" });
describe!(JobId: { "type": "string", "pattern": "^[0-9a-fA-F]{12}$" });
describe!(Size: { "description": "Bytes, or a size with a unit, such as 20MiB", "type": ["string", "integer"] });
describe!(Span: { "description": "A duration with a unit, such as 90s", "type": "string" });
describe!(Text: {
    "description": "A string, or the bytes of one that is not UTF-8",
    "type": ["string", "array"],
    "items": { "type": "integer", "minimum": 0, "maximum": 255 }
});
