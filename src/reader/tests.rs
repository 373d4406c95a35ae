//! The built-in readers, through the whole pipeline. `tests/conformance` has the ordinary cases.

use std::path::Path;

use crate::config::{InvalidFile, Loader, Purpose};
use crate::job::Job;
use crate::record::file::Line;
use crate::record::{Defect, Reason, Record};
use crate::topology::{Outcome, Processor};

/// The mirror record's value and metadata as text, or the dead letter's reason.
fn read_with(stream: &str, record: &Record) -> Result<(String, String), Reason> {
    process(&format!("output: {{headers: text}}, {stream}"), record)
        .map_err(|defect| defect.reason())
}

fn load(stream: &str) -> Result<Job, InvalidFile> {
    let text = format!("{{name: t, kafka: {{brokers: b}}, streams: {{from: t, {stream}}}}}");
    Loader::default().load_text(&text, Path::new("test"), Purpose::OneOff)
}

fn process(stream: &str, record: &Record) -> Result<(String, String), Defect> {
    let job = load(stream).unwrap();
    match Processor::new(&job.topology.route("t").unwrap(), &job.schemas).process(record).unwrap() {
        Outcome::Mirror(mirrored, _) => {
            let lossy = |bytes: Option<&[u8]>| {
                String::from_utf8_lossy(bytes.unwrap_or(b"(null)")).into_owned()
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
        Outcome::DeadLetter(defect) => Err(defect),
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

#[test]
fn json_pointers_need_no_id() {
    let stream = "readers: {json_pointer: {payload: /payload}}";
    let value = r#"{"schema":{"type":"struct"},"payload":{"n":1.10}}"#;
    assert_eq!(read(stream, value), gives(r#"{"n":1.10}"#, ""));
    assert_eq!(read(stream, r#"{"schema":null,"payload":null}"#), gives("null", ""));
    assert_eq!(read(stream, &value[..value.len() - 4]), Err(Reason::MalformedEnvelope));
    for bare in [r#"{"n":{"payload":1}}"#, "payload", "", "null"] {
        assert_eq!(read(stream, bare), gives(bare, ""));
    }
    let only_time = "readers: {json_pointer: {timestamp: /at}}";
    assert_eq!(read(only_time, r#"{"at":5}"#), gives(r#"{"at":5}"#, "timestamp=5"));
}

#[test]
fn a_null_payload_can_become_a_tombstone() {
    let reader =
        "{json_pointer: {payload: /payload/after, extras: /payload/op, null_payload: tombstone}}";
    let stream = &format!(
        "readers: [{reader}, {{regex: {{pattern: '(?<payload>.*)'}}}}], drop: {{extra: op, equals: d}}"
    );
    assert_eq!(read(stream, r#"{"payload":{"after":null,"op":"d"}}"#), gives("(null)", "h-op=d"));
    assert_eq!(read(stream, r#"{"schema":null,"payload":null}"#), gives("(null)", ""));
    assert_eq!(read(stream, r#"{"payload":{"after":"null"}}"#), gives(r#""null""#, ""));
    let original = format!("readers: {reader}, output: {{value: original}}");
    assert_eq!(
        process(&original, &Record::new("t", r#"{"payload":null}"#)).unwrap().0,
        r#"{"payload":null}"#
    );
}

#[test]
fn a_regex_reads_a_value_over_bytes() {
    let stream = r"readers: {regex: {pattern: '(?<id>[^|]+)\|(?<timestamp>\d*)\|(?:(?<tenant>ż\w+)\|)?(?<payload>.*)'}}";
    assert_eq!(read(stream, "a|5|żx|1\n|2"), gives("1\n|2", "messageId=a timestamp=5 h-tenant=żx"));
    assert_eq!(
        read_with(stream, &Record::new("t", *b"a||\xff\n")),
        gives("\u{fffd}\n", "messageId=a")
    );
    assert_eq!(read_with(stream, &Record::new("t", *b"\xff||")), Err(Reason::BadMetadata));
    assert_eq!(read(stream, "a|x|1"), gives("a|x|1", ""));
}

#[test]
fn a_regex_must_match_the_whole_so_that_no_byte_is_dropped_unseen() {
    for pattern in
        [r"(?<payload>\d+)|x", r"(?x) (?<payload>\d+) # digits", r"(?m)^(?<payload>\d+)$"]
    {
        let stream = &format!("readers: {{regex: {{pattern: '{pattern}'}}}}");
        for value in ["1a", "a1", "1\n", "1\n2"] {
            assert_eq!(read(stream, value), gives(value, ""), "{pattern}");
        }
    }
}

#[test]
fn a_regex_reads_a_key_or_a_header_and_leaves_it() {
    let pattern = r"pattern: '(?<id>[^;]+);(?<timestamp>\d+)', timestamp_unit: seconds";
    let record = Record::new("t", "v").with_key("k;8").with_header("x-event", "e;7");
    let from =
        |part| read_with(&format!("readers: {{regex: {{in: '{part}', {pattern}}}}}"), &record);
    assert_eq!(from("header:x-event"), gives("v", "x-event=e;7 messageId=e timestamp=7000"));
    assert_eq!(from("key"), gives("v", "x-event=e;7 messageId=k timestamp=8000"));
    assert_eq!(from("header:other"), gives("v", "x-event=e;7"));
}

/// A backtracking engine would not end on this value.
#[test]
fn a_regex_does_not_backtrack() {
    let value = "a".repeat(100_000) + "!";
    assert_eq!(read("readers: {regex: {pattern: '(?<id>(a+)+)b?'}}", &value), gives(&value, ""));
}

#[test]
fn readers_that_could_do_nothing_or_lose_a_value_are_refused() {
    for (reader, cause) in [
        ("regex: {pattern: '(a)'}", "no named group"),
        ("regex: {pattern: '(?<id>a'}", "unclosed group"),
        ("regex: {pattern: '(?<id>a{9999}){9999}'}", "exceeds size limit"),
        ("regex: {in: key, pattern: '(?<payload>.*)'}", "goes with `in: value`"),
        ("regex: {in: 'header:', pattern: '(?<id>.*)'}", "`header:NAME`"),
        ("json_pointer", "at least one of"),
        ("json_pointer: {id: /id, null_payload: tombstone}", "goes with `payload`"),
    ] {
        let error = load(&format!("readers: [{reader}]")).err().unwrap().to_string();
        assert!(error.contains("readers[0]") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_cloudevent_of_version_0_3_has_its_data_decoded() {
    let event = |version: &str, rest: &str| {
        let event =
            format!(r#"{{"specversion":"{version}","id":"a","source":"s","type":"t",{rest}}}"#);
        read("readers: cloudevents", &event)
    };
    let encoded = r#""data":"eyJu\r\nIjoxfQ==","datacontentencoding":"BASE64","datacontenttype":"application/json""#;
    let headers = "ce_specversion=0.3 ce_id=a ce_source=s ce_type=t content-type=application/json messageId=a";
    assert_eq!(event("0.3", encoded), gives(r#"{"n":1}"#, headers));
    assert_eq!(event("1.0", encoded).unwrap().0, r#""eyJu\r\nIjoxfQ==""#);
    for broken in [
        r#""data":{},"datacontentencoding":"base64""#,
        r#""data":"a","datacontentencoding":"quoted-printable""#,
    ] {
        assert_eq!(event("0.3", broken), Err(Reason::MalformedEnvelope));
    }
}

#[test]
fn an_event_that_stays_in_the_value_keeps_its_attributes() {
    let event = Record::new("t", r#"{"specversion":"0.3","id":"a","source":"s","type":"placed"}"#);
    let (_, headers) =
        process("readers: cloudevents, output: {headers: cloudevents, value: original}", &event)
            .unwrap();
    assert!(headers.contains("ce_specversion=0.3 ce_source=s ce_type=placed"), "{headers}");
}

#[test]
fn a_tombstone_needs_no_id() {
    let stream = "on_missing_id: dead_letter, readers: {json_pointer: {payload: /p, null_payload: tombstone}}";
    assert_eq!(read(stream, r#"{"p":1}"#), Err(Reason::MissingId));
    assert_eq!(read(stream, r#"{"p":null}"#), gives("(null)", ""));
    assert_eq!(
        read_with(stream, &Record { value: None, ..Record::new("t", "") }),
        gives("(null)", "")
    );
}

#[test]
fn a_content_type_never_contradicts_the_events_own() {
    let types = |style: &str, record: Record| {
        let (_, headers) =
            process(&format!("readers: cloudevents, output: {{headers: {style}}}"), &record)
                .unwrap();
        let types = headers.split(' ').filter_map(|header| {
            header.split_once("type=").filter(|(name, _)| name.contains("content"))
        });
        let types = Vec::from_iter(types.map(|(_, value)| value.to_owned()));
        assert!(types.len() >= 2, "{headers}");
        std::collections::BTreeSet::from_iter(types).into_iter().collect::<String>()
    };
    for prefix in ["ce_", "ce-"] {
        let binary = Record::new("t", "1")
            .with_header(format!("{prefix}specversion"), "1.0")
            .with_header(format!("{prefix}datacontenttype"), "text/plain");
        assert_eq!(types("cloudevents", binary.clone()), "text/plain");
        let stamped = binary.with_header("content-type", "application/json");
        assert_eq!(types("hermes", stamped.clone()), "text/plain");
        assert_eq!(types("cloudevents", stamped), "text/plain");
    }
    let structured =
        Record::new("t", r#"{"specversion":"1.0","datacontenttype":"text/xml","data":"<a/>"}"#)
            .with_header("content-type", "application/cloudevents+json")
            .with_header("ce_datacontenttype", "application/json");
    for style in ["hermes", "cloudevents"] {
        assert_eq!(types(style, structured.clone()), "text/xml");
    }
}

#[test]
fn every_message_about_a_time_names_its_field_and_shows_what_was_wrong() {
    let message = |readers: &str, record| {
        process(&format!("readers: {readers}"), &record).unwrap_err().message().to_owned()
    };
    let binary = |time: &str| {
        message(
            "cloudevents",
            Record::new("t", "").with_header("ce_specversion", "1.0").with_header("ce_time", time),
        )
    };
    for (time, why) in [
        ("2025-01-31T08:00:00GMT", "ends in `GMT` where RFC 3339 needs `Z`"),
        ("2025-01-31 08:00:00.5 UTC", "ends in `UTC`"),
        ("2025-01-31T08:00:00", "has no zone"),
        ("1969-01-31T08:00:00Z", "is before 1970"),
        ("-5", "is before 1970"),
        ("1e30", "is too large"),
        (" 5", "has white space"),
        ("2025-02-31T08:00:00Z", "is neither a number nor an RFC 3339 time"),
        ("Fri, 31 Jan 2025 08:00:00 GMT", "is neither a number nor an RFC 3339 time"),
    ] {
        let expected = format!("header `ce_time` holds `{time}`, which {why}");
        assert!(binary(time).starts_with(&expected), "{}", binary(time));
    }
    assert!(binary(&"secret ".repeat(1000)).len() < 200);

    let value = |value: &[u8]| Record::new("t", value);
    let in_header = message("headers", value(b"").with_header("ts", "2025-01-31"));
    assert!(in_header.starts_with("header `ts` holds `2025-01-31`, which has 10 bytes"));
    for (readers, record, field) in [
        (
            "body",
            value(br#"{"metadata":{"id":"a","timestamp":"soon"},"message":1}"#),
            "`metadata.timestamp`",
        ),
        (
            "cloudevents",
            value(br#"{"specversion":"1.0","id":"a","source":"s","type":"t","time":"soon"}"#),
            "the CloudEvent's `time`",
        ),
        ("{json_pointer: {timestamp: /m/at}}", value(br#"{"m":{"at":"soon"}}"#), "`/m/at`"),
        ("{regex: {pattern: '(?<timestamp>.*)'}}", value(b"soon"), "the group `timestamp`"),
        (
            "spring_embedded",
            value(b"\xff\x01\x09timestamp\0\0\0\x06\"soon\""),
            "embedded header `timestamp`",
        ),
    ] {
        let message = message(readers, record);
        assert!(message.starts_with(&format!("{field} holds `soon`, which ")), "{message}");
    }
}

#[test]
fn an_unprefixed_extra_replaces_and_forges_nothing() {
    let with = |rules: &str, headers: &[(&str, &str)]| {
        let record = Record::new("t", "1").with_header("id", "a");
        let record =
            headers.iter().fold(record, |record, (name, value)| record.with_header(*name, *value));
        read_with(&format!("extras: {rules}"), &record).unwrap().1
    };
    let traces = "{unprefixed: [traceparent, x-b3-*], deny: X-B3-Flags}";
    let extras =
        [("h-TraceParent", "1"), ("h-X-B3-SpanId", "2"), ("h-X-B3-Flags", "3"), ("h-k", "4")];
    assert_eq!(with(traces, &extras), "messageId=a traceparent=1 X-B3-SpanId=2 h-k=4");
    assert_eq!(
        with(traces, &[("traceparent", "1"), ("h-traceparent", "1")]),
        "messageId=a traceparent=1"
    );
    assert_eq!(
        with(traces, &[("traceparent", "2"), ("h-traceparent", "1")]),
        "traceparent=2 messageId=a h-traceparent=1"
    );
    for listed in ["Old", "new"] {
        assert_eq!(
            with(&format!("{{rename: {{old: new}}, unprefixed: {listed}}}"), &[("h-old", "1")]),
            "messageId=a new=1"
        );
    }
    for name in ["sid", "schemaId", "metamirror.replay", "__value_schema_id", "h-k"] {
        assert_eq!(
            with("{unprefixed: '*'}", &[(&format!("h-{name}"), "1")]),
            format!("messageId=a h-{name}=1")
        );
    }
    assert!(load("extras: {unprefixed: id}").err().unwrap().0.contains("metamirror's to write"));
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
    records.push(Record::new("e", *b"\xff\x02\x02id\0\0\0\x03\"a\"\x09timestamp\0\0\0\x017{}"));
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), [0; 2]);
    for readers in [
        "[headers, body]",
        "[cloudevents, spring_embedded]",
        r#"[{json_pointer: {payload: /message/items/0, null_payload: tombstone}}, {regex: {pattern: '.*"timestamp":(?<timestamp>[^,]*),"id":"(?<id>[^"]*)(?<payload>.*)'}}]"#,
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
