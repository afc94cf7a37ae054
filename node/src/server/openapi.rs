//! The API's description, which is made from its routes and their types.

use std::borrow::Cow;

use aide::openapi::OpenApi;
use aide::transform::TransformOperation;
use anyhow::Context;
use axum::Json;
use axum::extract::State;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use troc_client::internal::api::Problem;

use super::{Answer, Shared};
use crate::config::Config;

/// The name and description of each parameter that a route's path may have.
const PARAMETERS: [(&str, &str); 9] = [
    ("job", "A job's id, its name, or `last`"),
    ("task", "A task's number, from 1"),
    ("log", "`stdout` or `stderr`"),
    ("digest", "A SHA-256, in hex"),
    ("node", "A node's name or id"),
    ("grid", "A grid's name or id"),
    ("guest", "A guest's id"),
    ("key", "A setting's key, such as `node.slots`"),
    ("subject", "The name or id of a node or site"),
];

pub(super) fn summary(text: &str) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| operation.summary(text)
}

pub(super) async fn describe(State(services): Shared) -> Answer<Value> {
    // OpenAPI 3.1 takes JSON Schema 2020-12. aide's default is draft 7, which writes tuples in another way.
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "#/components/schemas/".into());
    aide::generate::in_context(|context| context.schema = settings.into_generator());
    let mut api = OpenApi::default();
    _ = super::routes(&services).finish_api_with(&mut api, |api| {
        api.title("troc").version(env!("CARGO_PKG_VERSION")).default_response::<Json<Problem>>()
    });
    let mut api = serde_json::to_value(api)?;
    for (path, item) in api["paths"].as_object_mut().context("there are no routes")? {
        let named = PARAMETERS.iter().filter(|(name, _)| path.contains(&format!("{{{name}}}")));
        let parameter = |(name, description): &(&str, &str)| {
            json!({
                "name": name, "in": "path", "required": true, "description": description, "schema": { "type": "string" }
            })
        };
        item["parameters"] = named.map(parameter).collect();
    }
    Ok(Json(api))
}

impl JsonSchema for Config {
    fn schema_name() -> Cow<'static, str> {
        "Config".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "description": "The settings by section, as in config.toml" })
    }
}
