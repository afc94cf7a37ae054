//! The API's description, as other people's tools read it.

use crate::harness::{Bench, Ran};

#[test]
#[ignore = "needs openapi-spec-validator, on the PATH or named by TROC_OPENAPI_VALIDATOR"]
fn the_description_is_valid_openapi_3_1() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    node.start("--slots 0");
    let description = node.get("/openapi.json").to_string();
    let validator = std::env::var("TROC_OPENAPI_VALIDATOR").unwrap_or("openapi-spec-validator".into());
    let validate = |text: &str| {
        bench.write("openapi.json", text);
        Ran::of(bench.command(&validator).args(["--schema", "3.1", "openapi.json"]))
    };
    validate(&description).ok();
    // The validator does look into the schemas: it refuses tuples in the form of older drafts.
    assert_eq!(validate(&description.replace("\"prefixItems\"", "\"items\"")).code, Some(1));
}
