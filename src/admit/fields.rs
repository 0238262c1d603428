//! The schema's rarer objects, as tables. A message without them pays nothing for these.

use super::finding::Findings;
use crate::protocol::{Json, Kind};

/// The type of a field.
pub(super) enum Type {
    Of(Kind),
    Integer,
    Fraction,
    Id,
    OneOf(&'static [&'static str]),
    List(&'static Type),
    Object { required: Fields, optional: Fields },
}

type Fields = &'static [(&'static str, Type)];

const fn object(optional: Fields) -> Type {
    Type::Object { required: &[], optional }
}

const TEXT: Type = Type::Of(Kind::String);
const BOOL: Type = Type::Of(Kind::Bool);
const META: (&str, Type) = ("_meta", Type::Of(Kind::Object));
const ICONS: Type = Type::List(&Type::Object {
    required: &[("src", TEXT)],
    optional: &[("mimeType", TEXT), ("sizes", TEXTS), ("theme", Type::OneOf(&["dark", "light"]))],
});

pub(super) const TEXTS: Type = Type::List(&TEXT);
pub(super) const MODE: Type = Type::OneOf(&["auto", "required", "none"]);
pub(super) const CONTEXT: Type = Type::OneOf(&["none", "thisServer", "allServers"]);
pub(super) const TASK: Type = object(&[("ttl", Type::Integer)]);

pub(super) const PREFERENCES: Type = object(&[
    ("costPriority", Type::Fraction),
    ("speedPriority", Type::Fraction),
    ("intelligencePriority", Type::Fraction),
    ("hints", Type::List(&object(&[("name", TEXT)]))),
]);

pub(super) const ANNOTATIONS: Type = object(&[
    ("audience", Type::List(&Type::OneOf(&["user", "assistant"]))),
    ("priority", Type::Fraction),
    ("lastModified", TEXT),
]);

pub(super) const RESOURCE_LINK: Type = Type::Object {
    required: &[("uri", TEXT), ("name", TEXT)],
    optional: &[
        ("title", TEXT),
        ("description", TEXT),
        ("mimeType", TEXT),
        ("size", Type::Integer),
        ("icons", ICONS),
    ],
};

/// Beside its `text` or `blob`.
pub(super) const RESOURCE: Type =
    Type::Object { required: &[("uri", TEXT)], optional: &[("mimeType", TEXT), META] };

/// What a tool may have beside its name, description and schemas.
pub(super) const TOOL_EXTRAS: Type = object(&[
    ("title", TEXT),
    ("icons", ICONS),
    META,
    (
        "annotations",
        object(&[
            ("title", TEXT),
            ("readOnlyHint", BOOL),
            ("destructiveHint", BOOL),
            ("idempotentHint", BOOL),
            ("openWorldHint", BOOL),
        ]),
    ),
]);

pub(super) const EXECUTION: Type =
    object(&[("taskSupport", Type::OneOf(&["forbidden", "optional", "required"]))]);

impl Findings {
    /// Reports whatever in `value`, if it is there, is not of the type `wanted`.
    #[inline(always)]
    pub fn typed(&mut self, name: &str, value: Json<'_>, wanted: &Type) {
        if value.exists() {
            self.present(name, value, wanted);
        }
    }

    fn present(&mut self, name: &str, value: Json<'_>, wanted: &Type) {
        let is_fraction =
            || value.to_value().as_f64().is_some_and(|number| (0.0..=1.0).contains(&number));
        match *wanted {
            Type::Of(kind) => drop(self.optional(name, value, kind)),
            Type::Integer if value.as_i64().is_none() => {
                self.mistyped(value, name, value, "an integer")
            }
            Type::Fraction if !is_fraction() => {
                self.mistyped(value, name, value, "a number from 0 to 1")
            }
            Type::Id if value.kind() != Kind::String && value.as_i64().is_none() => {
                self.mistyped(value, name, value, "a string or an integer");
            }
            Type::OneOf(words) if !words.iter().any(|word| value.is(word)) => {
                self.mistyped(value, name, value, &format!("one of {}", words.join(", ")));
            }
            Type::List(item) if self.optional(name, value, Kind::Array) => {
                value.items().for_each(|value| self.present("this element", value, item));
            }
            Type::Object { required, optional } if self.optional(name, value, Kind::Object) => {
                for (name, _) in required.iter().filter(|(name, _)| !value.get(name).exists()) {
                    self.mistyped(value, name, Json::ABSENT, "a string");
                }
                for (name, wanted) in required.iter().chain(optional) {
                    self.typed(name, value.get(name), wanted);
                }
            }
            _ => {}
        }
    }
}
