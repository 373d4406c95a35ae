//! The built-in readers, through the whole pipeline. `tests/conformance` has the ordinary cases.

use std::path::Path;

use crate::config::{Loader, Purpose};
use crate::record::file::Line;
use crate::record::{Reason, Record};
use crate::topology::{Outcome, Processor};

/// The mirror record's value and metadata as text, or the dead letter's reason.
fn read_with(stream: &str, record: &Record) -> Result<(String, String), Reason> {
    let text = format!(
        "{{name: t, kafka: {{brokers: b}}, streams: {{from: t, output: {{headers: text}}, {stream}}}}}"
    );
    let job = Loader::default().load_text(&text, Path::new("test"), Purpose::OneOff).unwrap();
    match Processor::new(&job.topology.route("t").unwrap(), &job.schemas).process(record).unwrap() {
        Outcome::Mirror(mirrored, _) => {
            let lossy = |bytes: Option<&[u8]>| {
                String::from_utf8_lossy(bytes.unwrap_or(b"null")).into_owned()
            };
            let is_derived = mirrored.header("metamirror.derived").is_some();
            let headers = mirrored.headers.iter().filter(|h| {
                !(h.name.starts_with(b"metamirror.") || is_derived && h.is("messageId"))
            });
            let headers: Vec<_> = headers
                .map(|h| format!("{}={}", lossy(Some(&h.name)), lossy(h.value.as_deref())))
                .collect();
            Ok((lossy(mirrored.value.as_deref()), headers.join(" ")))
        }
        Outcome::DeadLetter(defect) => Err(defect.reason()),
        other => panic!("{other:?}"),
    }
}

fn read(stream: &str, value: &str) -> Result<(String, String), Reason> {
    read_with(stream, &Record::new("t", value))
}

fn gives(value: &str, headers: &str) -> Result<(String, String), Reason> {
    Ok((value.into(), headers.into()))
}

#[test]
fn what_is_nearly_an_envelope_passes_whole() {
    for value in [
        r#"{"metadata":{"messageId":"a","timestamp":1},"message":1,"message":2}"#,
        r#"{"metadata":{"messageId":7,"timestamp":1},"message":1}"#,
        r#"{"metadata":{"messageId":"a"},"message":1}"#,
        r#"{"metadata":{"messageId":"a","timestamp":1}}"#,
        r#"{"metadata":"text","message":1}"#,
        r#"{"_w":true,"metadata":{"id":"a","timestamp":1},"message":{},"x":2}"#,
        r#"{"metadata":{"level":"wa"#,
        r#"[{"metadata":{"messageId":"a","timestamp":1},"message":1}]"#,
    ] {
        assert_eq!(read("", value), gives(value, ""));
    }
}

#[test]
fn an_envelope_that_breaks_is_malformed() {
    for value in [
        r#"{"metadata":{"messageId":"a","timestamp":1},"message":1} x"#,
        r#"{"metadata":{"messageId":"a","timestamp":1},"message":hello}"#,
        r#"{"metadata":{"messageId":"a","timestamp":1},"message":1,}"#,
        r#"{"metadata":{"messageId":"#,
        r#"{"metadata":{"timestamp":1,"id":"b0"#,
        r#"{"_w":true,"metadata":{"timestamp":1},"message":1}"#,
        r#"{"_w":true,"metadata":{"timestamp":1,"id":"a"},"message":"#,
    ] {
        assert_eq!(read("", value), Err(Reason::MalformedEnvelope), "{value}");
    }
}

#[test]
fn metadata_loses_nothing() {
    let value = r#"{"m\u0065tadata":{"id":"b","messageId":"a","timestamp":"5","externalMetadata":"x"},"message":[]}"#;
    assert_eq!(read("", value), gives("[]", "messageId=a timestamp=5 h-externalMetadata=x h-id=b"));
    let deep = "[".repeat(200_000) + &"]".repeat(200_000);
    assert_eq!(
        read("", &format!(r#"{{"message":{deep},"metadata":{{"id":"a","timestamp":5}}}}"#))
            .unwrap()
            .0,
        deep
    );
}

#[test]
fn more_extras_than_the_limit_make_a_dead_letter() {
    let envelope = |count| {
        let extras: String = (0..count).map(|n| format!(r#","k{n}":1"#)).collect();
        format!(r#"{{"metadata":{{"id":"a","timestamp":5{extras}}},"message":1}}"#)
    };
    assert!(read("", &envelope(1024)).is_ok());
    assert_eq!(read("", &envelope(1025)), Err(Reason::BadMetadata));
    let record =
        (0..1025).fold(Record::new("t", "1"), |record, n| record.with_header(format!("h-{n}"), ""));
    assert_eq!(read_with("readers: body", &record), Err(Reason::BadMetadata));
}

#[test]
fn headers_and_members_can_be_renamed() {
    let stream = "header_names: {id: mid, timestamp: at, extras_prefix: x-}, \
                  readers: [headers, {body: {json: {metadata_member: meta, message_member: body}}}]";
    let record =
        Record::new("t", r#"{"_w":true,"meta":{"timestamp":1,"id":"b","e":2},"body":text}"#);
    let record = record
        .with_header("id", "foreign")
        .with_header("mid", "a")
        .with_header("at", "7")
        .with_header("x-k", "v");
    assert_eq!(
        read_with(stream, &record),
        gives("text", "id=foreign messageId=a timestamp=7 x-k=v x-e=2")
    );
}

#[test]
fn extras_are_allowed_denied_and_renamed_whichever_reader_runs() {
    let record = Record::new(
        "t",
        r#"{"metadata":{"id":"a","timestamp":5,"Cookie":"c","X-A":"1","B":"2"},"message":1}"#,
    );
    let record = record.with_header("h-authorization", "secret");
    for readers in ["[headers, body]", "[body]"] {
        let with = |rules| read_with(&format!("readers: {readers}, extras: {rules}"), &record);
        assert_eq!(
            with("{deny: [Authorization, cookie], rename: {b: C}}"),
            gives("1", "messageId=a timestamp=5 h-X-A=1 h-C=2")
        );
        assert_eq!(with("{allow: 'x-*'}"), gives("1", "messageId=a timestamp=5 h-X-A=1"));
    }
}

#[test]
fn json_pointers_describe_another_envelope() {
    let stream = "readers: {json_pointer: {id: /m/ids/1, timestamp: /m/a~1t, timestamp_unit: seconds, extras: [/m/ctx, /kind], payload: /data}}";
    let value = r#"{"m":{"ids":[0,17],"a/t":1439129947.2509,"ctx":{"k":"v","no":null}},"kind":"x", "data": {"n": 1.10}}"#;
    assert_eq!(
        read(stream, value),
        gives(r#"{"n": 1.10}"#, "messageId=17 timestamp=1439129947250 h-k=v h-kind=x")
    );
    assert_eq!(read(stream, r#"{"m":{}}"#), gives(r#"{"m":{}}"#, ""));
    assert_eq!(read(stream, &value[..value.len() - 3]), Err(Reason::MalformedEnvelope));
    assert_eq!(read(stream, r#"{"m":{"ids":[0,1]}}"#), Err(Reason::MalformedEnvelope));
    assert_eq!(read(stream, r#"{"m":{"ids":[0,{}]},"data":1}"#), Err(Reason::BadMetadata));
}

#[test]
fn structured_cloudevents_become_binary_ones() {
    let event = |rest: &str| {
        read(
            "readers: cloudevents",
            &format!(r#"{{"specversion":"1.0","id":"a","source":"s","type":"t",{rest}}}"#),
        )
    };
    let headers = |media_type: &str| {
        format!(
            "ce_specversion=1.0 ce_id=a ce_source=s ce_type=t content-type={media_type} messageId=a"
        )
    };
    assert_eq!(event(r#""data":"a\nb""#), gives(r#""a\nb""#, &headers("application/json")));
    assert_eq!(
        event(r#""data":"a\nb","datacontenttype":"text/plain""#),
        gives("a\nb", &headers("text/plain"))
    );
    assert_eq!(event(r#""data_base64":"aGk=""#), gives("hi", &headers("application/octet-stream")));
    assert_eq!(event(r#""data_base64":"!""#), Err(Reason::MalformedEnvelope));
    assert_eq!(
        read("readers: cloudevents", r#"{"specversion":"1"}"#),
        gives(r#"{"specversion":"1"}"#, "")
    );
    assert_eq!(event(r#""time":"soon""#), Err(Reason::BadMetadata));
}

/// Damages the conformance records, which reach deep into each reader, and reads them with all.
#[test]
fn no_bytes_panic_a_reader() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    let cases = std::fs::read_to_string(folder.join("cases.jsonl")).unwrap();
    let input = |line| {
        serde_json::from_value::<Line>(
            serde_json::from_str::<serde_json::Value>(line).unwrap()["input"].take(),
        )
    };
    let mut records: Vec<Record> = cases.lines().map(|line| input(line).unwrap().into()).collect();
    records.push(Record::new(
        "e",
        r#"{"specversion":"1.0","id":"a","source":"s","type":"t","time":"2015-08-09T16:19:07Z","data_base64":"aGk="}"#,
    ));
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), [0; 2]);
    for readers in [
        "[headers, body]",
        "cloudevents",
        "{json_pointer: {id: /metadata/id, timestamp: /metadata/timestamp, timestamp_unit: seconds, extras: /metadata, payload: /message/items/1}}",
    ] {
        let text = format!(
            "{{name: t, kafka: {{brokers: b}}, schemas: {{file: schemas.json}}, streams: {{from_pattern: '.*', readers: {readers}, output: {{headers: cloudevents}}}}}}"
        );
        let job =
            Loader::default().load_text(&text, &folder.join("test"), Purpose::OneOff).unwrap();
        for original in &records {
            let mut processor =
                Processor::new(&job.topology.route(&original.topic).unwrap(), &job.schemas);
            for _ in 0..300 {
                let mut record = original.clone();
                let parts = record
                    .value
                    .iter_mut()
                    .chain(record.headers.iter_mut().filter_map(|header| header.value.as_mut()));
                parts.for_each(|bytes| damage(bytes.to_mut(), &mut random));
                match processor.process(&record).unwrap() {
                    Outcome::DeadLetter(defect) if defect.reason() == Reason::ProcessingFailed => {
                        panic!("{defect} on {record:?}")
                    }
                    outcome => {
                        outcomes[usize::from(matches!(outcome, Outcome::DeadLetter(_)))] += 1
                    }
                }
            }
        }
    }
    assert!(outcomes.iter().all(|count| *count > 10_000), "{outcomes:?}");
}

pub(super) fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    const PIECES: [&[u8]; 12] = [
        b"\"",
        b"\\",
        b"\\ud83d",
        b"{",
        b"}",
        b"[",
        b",",
        b"e127",
        b"-",
        b"9999999999999999999",
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        b"\0",
    ];
    for _ in 0..random.u8(..3) {
        let at = random.usize(..=bytes.len());
        let range = at..bytes.len().min(at + random.usize(..3));
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1..4 => bytes[range].fill(random.u8(..)),
            _ => drop(bytes.splice(range, PIECES[random.usize(..PIECES.len())].iter().copied())),
        }
    }
}
