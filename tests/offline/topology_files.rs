use crate::{Finished, in_repository, metamirror};

const START: &str = "name: t\nkafka:\n  brokers: localhost:9092\n";

fn check(text: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t.yaml"), text).unwrap();
    std::fs::write(folder.path().join("name"), "from-a-file\r\n").unwrap();
    metamirror(&["check", "t.yaml", "--offline"], folder.path(), b"")
}

#[test]
fn every_example_is_valid() {
    let folder = in_repository("topologies");
    let names =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let examples: Vec<_> = names.filter(|name| name.ends_with(".yaml")).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        let done = metamirror(&["check", &example, "--offline"], &folder, b"");
        assert_eq!(done.status, 0, "{}", done.stderr);
    }
}

#[test]
fn check_describes_the_topology() {
    let done = metamirror(&["check", "avro.yaml", "--offline"], &in_repository("topologies"), b"");
    let expected = "\
payments-mirror (exactly_once)
Topologies:
   Sub-topology: 0
    Source: source-0 (topics: [shop.payments_avro, shop.refunds_avro])
      --> read-0
    Processor: read-0 (readers: [headers, body], content_type: auto)
      --> normalize-0, dead-letters-0
      <-- source-0
    Processor: normalize-0 (value: confluent, headers: hermes, timestamp: source)
      --> mirror-0
      <-- read-0
    Sink: mirror-0 (topic: shop.payments_avro.mirror, shop.refunds_avro.mirror)
      <-- normalize-0
    Sink: dead-letters-0 (topic: shop.payments_avro.dlq, shop.refunds_avro.dlq)
      <-- read-0

ok   avro.yaml is valid
";
    assert_eq!(done.stdout, expected);
}

#[test]
fn files_are_read_as_people_write_them() {
    let text = "\u{feff}---
# ${NOT_SET} in a comment
name: a$${b}
kafka:
  brokers: [a:1, 'b:2,c:3']
  properties: {linger.ms: 10, socket.keepalive.enable: false, acks: all, sasl.password: 007}
threads: ${THREADS}
streams:
  - &first
    from: ${SET}
    to: ${EMPTY:-{topic}.${NOT_SET:-v2}}
  - <<: *first
    from: [1e3, '${file:name}']
";
    let done = check(&text.replace('\n', "\r\n"));
    for expected in
        ["a${b} (at_least_once)", "topic: from-the-environment.v2", "topic: 1e3.v2, from-a-file.v2"]
    {
        assert!(done.stdout.contains(expected), "{}{}", done.stdout, done.stderr);
    }
}

#[test]
fn mistakes_get_the_file_the_place_and_the_cause() {
    for (rest, expected) in [
        (
            "streams:\n  - from: a\n    dead_letter: b",
            "6:5: streams[0]: unknown key `dead_letter`; did you mean `dead_letters`?",
        ),
        (
            "guarantee: exactly-once\nstreams: [{from: a}]",
            "4:12: guarantee: unknown value `exactly-once`; did you mean `exactly_once`?",
        ),
        (
            "streams:\n  - from: ${NOT_SET}",
            "5:11: streams[0].from: the variable `NOT_SET` is not set",
        ),
        ("streams:\n  - from: a\n    to: a", "6:9: streams[0].to: a loop"),
        (
            "streams:\n  - {from: a, to: b}\n  - {from: b, dead_letters: a}",
            "5:19: streams[0].to: a loop",
        ),
        ("streams:\n  - {from_pattern: a.*, to: '{topic}'}", "streams[0].to: a loop"),
        (
            "streams:\n  - {from: [a, b], to: c}",
            "5:24: streams[0].to: two sources for one mirror: `a` and `b` both go to `c`",
        ),
        (
            "streams:\n  - {from: a, to: b.mirror}\n  - from_pattern: b",
            "two sources for one mirror: `b` and `a`",
        ),
        ("streams:\n  - {from_pattern: a.*, to: c}", "two sources for one mirror"),
        (
            "streams:\n  - {from: a, to: c, dead_letters: c}",
            "both a mirror and a dead-letter topic",
        ),
        ("streams:\n  - from: a\n  - from: a", "6:11: streams[1].from: `a` is a source twice"),
        ("streams:\n  - from: a b", "`a b` is not a topic name"),
        ("streams:\n  - from_pattern: a(", "streams[0].from_pattern: regex parse error"),
        ("streams:\n  - to: a", "needs either `from` or `from_pattern`"),
        ("streams:\n  - from: a\n    to: {topic}.x", "quote a value that starts with `{`"),
        ("streams:\n  - from: a\n    from: b", "6:5: streams[0]: the key `from` is there twice"),
        (
            "streams:\n  - from: a\n    readers: [header]",
            "6:15: streams[0].readers[0]: unknown reader `header`; did you mean `headers`?",
        ),
        (
            "streams:\n  - from: a\n    readers: {json_pointer: {id: x}}",
            "`x` is not a JSON Pointer",
        ),
        (
            "streams:\n  - from: a\n    keep: {equals: x}",
            "exactly one of `header`, `extra` and `metadata`",
        ),
        (
            "streams:\n  - from: a\n    schema: no.avsc",
            "6:13: streams[0].schema: cannot read no.avsc",
        ),
        (
            "streams:\n  - from: a\n    extras:\n      deny: Authorization, Cookie",
            "write several as `[a, b]`",
        ),
        ("streams:\n  - from: a\n    drop: {header: t, equals: }", "drop.equals: it has no value"),
        (
            "  properties: {group.instance.id: a}\nguarantee: exactly_once\nstreams: [{from: a}]",
            "does not go with `group.instance.id`",
        ),
        ("streams: []", "at least one stream"),
        (
            "  properties: {enable.auto.commit: true}\nstreams: [{from: a}]",
            "property `enable.auto.commit` cannot be changed",
        ),
        ("  properties: {lingerms: 1}\nstreams: [{from: a}]", "No such configuration property"),
        (
            "commit_interval: 100\nstreams: [{from: a}]",
            "4:18: commit_interval: expected a duration",
        ),
        (
            "start_at: 1700000000\nstreams: [{from: a}]",
            "4:11: start_at: found `1700000000`, and expected a time",
        ),
        ("memory_budget: 64\nstreams: [{from: a}]", "from 4MiB"),
        ("schemas: {registry: localhost}\nstreams: [{from: a}]", "expected a URL"),
        ("streams: [{from: a}]\n---\nname: u", "a second YAML document"),
    ] {
        let done = check(&format!("{START}{rest}"));
        assert!(
            done.stderr.starts_with("error: t.yaml:") && done.stderr.contains(expected),
            "{rest}\n{}",
            done.stderr
        );
        assert_eq!((done.status, done.stdout.as_str()), (2, ""));
    }
}

#[test]
fn a_file_that_would_explode_is_refused() {
    let levels: String =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for text in [format!("a0: &a0 x\n{levels}"), "- ".repeat(100) + "x"] {
        assert!(check(&text).stderr.contains("more than 32 levels or 200000 values"));
    }
}

#[test]
fn an_error_does_not_show_a_secret() {
    for value in ["hunter2${", "hunter2${a b}"] {
        let done = check(&format!(
            "{START}  properties:\n    sasl.password: {value}\nstreams: [{{from: a}}]"
        ));
        assert!(done.status == 2 && !done.stderr.contains("hunter2"), "{}", done.stderr);
    }
}

#[test]
fn the_published_json_schema_is_current_and_completions_know_the_commands() {
    let folder = in_repository("topologies");
    let published = std::fs::read_to_string(folder.join("schema.json")).unwrap();
    assert!(
        metamirror(&["schema"], &folder, b"").stdout == published,
        "run `metamirror schema > topologies/schema.json`"
    );
    assert!(metamirror(&["completions", "zsh"], &folder, b"").stdout.contains("--until-end"));
    assert_eq!(metamirror(&["run", "json.yaml", "--listen", "9464"], &folder, b"").status, 2);
}
