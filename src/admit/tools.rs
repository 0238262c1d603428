//! The tools that a request offers.

use super::{
    fields::{EXECUTION, TEXTS, TOOL_EXTRAS},
    finding::Findings,
};
use crate::protocol::{Json, Kind, Revision};

impl Findings {
    pub fn tools(&mut self, tools: Json<'_>, revision: Option<Revision>) {
        // 2026-07-28 dropped `execution`, and says less about what a schema may hold.
        let narrow = revision == Some(Revision::V2025_11_25);
        self.optional("tools", tools, Kind::Array);
        for tool in tools.items() {
            if !self.optional("a tool", tool, Kind::Object) {
                continue;
            }
            let usual @ [name, description, input] =
                tool.fields(["name", "description", "inputSchema"]);
            self.required(tool, "name", name, Kind::String);
            self.optional("description", description, Kind::String);
            if self.required(tool, "inputSchema", input, Kind::Object) {
                self.schema(input, true, narrow);
            }
            if tool.members().count() > usual.iter().filter(|field| field.exists()).count() {
                self.typed("a tool", tool, &TOOL_EXTRAS);
                let [output, execution] = tool.fields(["outputSchema", "execution"]);
                if self.optional("outputSchema", output, Kind::Object) {
                    self.schema(output, narrow, narrow);
                }
                if narrow {
                    self.typed("execution", execution, &EXECUTION);
                }
            }
        }
    }

    fn schema(&mut self, schema: Json<'_>, of_object: bool, narrow: bool) {
        let [kind, properties, required, dialect] =
            schema.fields(["type", "properties", "required", "$schema"]);
        self.optional("$schema", dialect, Kind::String);
        if of_object && !kind.is("object") {
            self.mistyped(schema, "the type of a tool's schema", kind, r#""object""#);
        }
        if narrow {
            self.typed("required", required, &TEXTS);
            self.optional("properties", properties, Kind::Object);
            if properties.members().any(|(_, property)| property.kind() != Kind::Object) {
                // Of two equal keys, the last counts.
                let last: std::collections::BTreeMap<_, _> =
                    properties.members().map(|(key, value)| (key.as_str(), value)).collect();
                for property in last.into_values() {
                    self.optional("a property's schema", property, Kind::Object);
                }
            }
        }
    }
}
