use base64::prelude::*;
use serde_json::{Value, json};

use crate::{in_repository, metamirror};

fn preview(folder: &str, topology: &str, records: &[Value]) -> Vec<Value> {
    let input: String = records.iter().map(|record| format!("{record}\n")).collect();
    let done = metamirror(&["preview", topology, "-"], &in_repository(folder), input.as_bytes());
    assert_eq!(done.status, 0, "{}", done.stderr);
    done.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn bytes(field: &Value) -> Option<Vec<u8>> {
    let encoded = field["base64"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
    encoded.or(field.as_str().map(Vec::from))
}

/// Foreign headers keep their order; metadata may come in any.
fn headers(listed: &Value) -> Vec<(&str, Option<Vec<u8>>)> {
    let fields = ["id", "ts", "sv", "sid", "messageId", "timestamp", "schemaVersion", "schemaId"];
    let is_ours = |name: &str| {
        fields.contains(&name) || name.starts_with("h-") || name.starts_with("metamirror.")
    };
    let mut headers: Vec<_> =
        listed.as_array().unwrap().iter().map(|h| (h[0].as_str().unwrap(), bytes(&h[1]))).collect();
    headers.sort_by_key(|(name, _)| is_ours(name).then_some(*name));
    headers
}

#[test]
fn every_conformance_case_passes() {
    let cases = std::fs::read_to_string(in_repository("tests/conformance/cases.jsonl")).unwrap();
    let cases: Vec<Value> = cases.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let inputs: Vec<_> = cases.iter().map(|case| case["input"].clone()).collect();
    let results = preview("tests/conformance", "topology.yaml", &inputs);
    assert_eq!(results.len(), cases.len());
    for (case, result) in cases.iter().zip(results) {
        for (field, expected) in case["expect"].as_object().unwrap() {
            let (actual, name) = (result.get(field).unwrap(), &case["case"]);
            match field.as_str() {
                "key" | "value" => assert_eq!(bytes(actual), bytes(expected), "{field} of {name}"),
                "headers" => assert_eq!(headers(actual), headers(expected), "{name}"),
                _ => assert_eq!(actual, expected, "{field} of {name}"),
            }
        }
    }
}

#[test]
fn the_json_example_unwraps_and_sets_aside() {
    let done =
        metamirror(&["preview", "json.yaml", "records.jsonl"], &in_repository("topologies"), b"");
    let [good, bad]: [Value; 2] = done
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    let expected = json!({
        "outcome": "mirrored", "topic": "shop.orders.mirror", "partition": 3, "timestamp": 1_439_129_947_000_i64,
        "key": "customer-1", "value": r#"{"orderId":7,"total":19.90}"#,
        "headers": [
            ["messageId", "b0835e6c-5f0a-4a4b-9d3e-7c1f2a9e4d10"], ["timestamp", "1439129947000"],
            ["h-Trace-Id", "91b7"], ["metamirror.source", "shop.orders:3:17"],
        ],
    });
    assert_eq!(good, expected);
    let added = [("topic", "shop.orders"), ("partition", "3"), ("offset", "18")];
    let added = added.map(|(name, value)| json!([format!("__streams.errors.{name}"), value]));
    assert_eq!(bad["headers"].as_array().unwrap()[..3], added);
    assert_eq!(bad["headers"][4], json!(["__streams.errors.exception", "malformed_envelope"]));
}

#[test]
fn the_in_house_example_reads_both_envelopes_and_filters() {
    let invoice = |tenant| {
        json!({"meta": {"eventId": "e-1", "at": 1, "context": {"tenant": tenant}}, "body": {"n": 1}}).to_string()
    };
    let datum = |prefix: &[u8]| json!({"base64": BASE64_STANDARD.encode([prefix, b"\x02\x02\x0eeventId\x06e-2\x00\x54"].concat())});
    let records = [
        json!({"topic": "billing.invoices", "value": invoice("pl")}),
        json!({"topic": "billing.invoices", "value": invoice("de")}),
        json!({"topic": "billing.invoices", "value": "{}", "headers": []}),
        json!({"topic": "billing.ledger", "value": datum(b"")}),
        json!({"topic": "billing.ledger", "value": datum(b"\0\0\0\0\x09")}),
    ];
    let results = preview("topologies", "in-house.yaml", &records);
    let outcomes: Vec<_> =
        results.iter().map(|result| result["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["mirrored", "filtered", "dead_letter", "mirrored", "mirrored"]);
    assert_eq!(
        (&results[0]["value"], &results[0]["timestamp"]),
        (&json!(r#"{"n":1}"#), &json!(1000))
    );
    for ledger in &results[3..] {
        assert_eq!(
            (bytes(&ledger["value"]), &ledger["headers"][0]),
            (Some(b"\x02\0\x54".into()), &json!(["id", "e-2"]))
        );
    }
    assert_eq!(results[4]["headers"][1], json!(["sid", {"base64": "AAAACQ=="}]));
}

#[test]
fn the_pattern_example_drops_load_tests() {
    let record =
        |flag| json!({"topic": "shop.carts", "value": "{}", "headers": [["h-x-load-test", flag]]});
    let results = preview("topologies", "pattern.yaml", &[record("true"), record("false")]);
    assert_eq!(
        (&results[0]["outcome"], &results[1]["topic"]),
        (&json!("filtered"), &json!("shop.carts.mirror"))
    );
}

#[test]
fn a_record_file_may_come_from_windows() {
    let input = "\u{feff}{\"topic\":\"shop.orders\",\"value\":\"1\"}\r\n\r\n{\"topic\":\"shop.orders\",\"value\":null}";
    let done =
        metamirror(&["preview", "json.yaml", "-"], &in_repository("topologies"), input.as_bytes());
    assert_eq!((done.status, done.stdout.lines().count()), (0, 2));
}

#[test]
fn a_wrong_line_is_named_after_the_results_before_it() {
    for (line, cause) in [
        (&br#"{"topic":"shop.orders"}"#[..], "missing field `value`"),
        (br#"{"topic":"shop.orders","value":{"a":1}}"#, "write a JSON value as a string"),
        (br#"{"topic":"shop.orders","value":{"base64":"!"}}"#, "bad base64"),
        (br#"{"topic":"shop.orders","value":"","header":[]}"#, "unknown field `header`"),
        (b"[", "one JSON object on each line"),
        (b"\xff\xfe{\0", "not UTF-8"),
    ] {
        let input = [br#"{"topic":"shop.orders","value":""}"#, &b"\n"[..], line].concat();
        let done = metamirror(&["preview", "json.yaml", "-"], &in_repository("topologies"), &input);
        assert_eq!((done.status, done.stdout.lines().count()), (2, 1));
        assert!(
            done.stderr.starts_with("error: -:2: ") && done.stderr.contains(cause),
            "{}",
            done.stderr
        );
    }
}

#[test]
fn topics_that_no_stream_reads_are_skipped_unless_nothing_else_is_there() {
    let preview = |input: &str| {
        metamirror(&["preview", "json.yaml", "-"], &in_repository("topologies"), input.as_bytes())
    };
    let (other, ours) =
        (r#"{"topic":"other","value":""}"#, r#"{"topic":"shop.orders","value":""}"#);
    let done = preview(&format!("{other}\n{ours}\n"));
    assert_eq!((done.status, done.stdout.lines().count()), (0, 1));
    assert!(done.stderr.contains("skipped 1 record(s)") && done.stderr.contains("1 mirrored"));
    let done = preview(other);
    assert!(done.status == 2 && done.stderr.contains("no stream reads the topic `other`"));
}
