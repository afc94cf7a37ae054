//! The API's types read all that a node of version 0.1.0 answers about a job. A command line gets those
//! answers from its node, and a node gets them from the other nodes of its site.
#![cfg(test)]

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use troc_client::internal::api::{Explained, JobStatus, ResultsPage, TaskStatus, Timeline};
use troc_model::JobSpec;

/// Reads an answer as a `T`, and writes it again.
fn rewrite<T: Serialize + DeserializeOwned>(answer: &Value) -> Value {
    serde_json::to_value(serde_json::from_str::<T>(&answer.to_string()).unwrap()).unwrap()
}

/// Removes the fields that later versions have added.
fn keep_released_fields(today: &mut Value, released: &Value) {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            today.retain(|key, _| released.contains_key(key));
            for (key, value) in today {
                keep_released_fields(value, &released[key]);
            }
        }
        (Value::Array(today), Value::Array(released)) => {
            for (value, released) in today.iter_mut().zip(released) {
                keep_released_fields(value, released);
            }
        }
        _ => {}
    }
}

#[test]
fn a_released_nodes_answers_are_read_with_nothing_lost() {
    let recorded = std::fs::read("../tests/released/0.1.0/recorded.json").unwrap();
    let recorded: Value = serde_json::from_slice(&recorded).unwrap();
    let answers = recorded["routes"].as_object().unwrap();
    assert_eq!(answers.len(), 18);
    for (route, answer) in answers {
        let mut rewritten = match route.split('/').nth(3) {
            None => rewrite::<JobStatus>(answer),
            Some("spec") => rewrite::<JobSpec>(answer),
            Some("results") => rewrite::<ResultsPage>(answer),
            Some("tasks") => rewrite::<TaskStatus>(answer),
            Some("explain") => rewrite::<Explained>(answer),
            Some("timeline") => rewrite::<Timeline>(answer),
            Some(_) => panic!("no type is known for {route}"),
        };
        keep_released_fields(&mut rewritten, answer);
        assert_eq!(rewritten, *answer, "{route}");
    }
}
