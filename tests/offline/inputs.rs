//! Files and records as other tools write them.

use serde_json::{Value, json};

use crate::{Finished, metamirror};

const SCHEMA: &str = r#"{"type":"record","name":"R","fields":[{"name":"n","type":"long"}]}"#;

fn run(command: &[&str], files: &[(&str, &str)], input: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    metamirror(command, folder.path(), input.as_bytes())
}

fn check(topology: &str, properties: &str) -> Finished {
    let topology = format!("name: t\nstreams: [{{from: a}}]\n{topology}");
    run(&["check", "--offline", "t.yaml"], &[("t.yaml", &topology), ("c", properties)], "")
}

fn preview(stream: &str, line: &str) -> Finished {
    let schemas = json!([{"subject": "a", "version": 1, "id": 1, "schema": SCHEMA}]).to_string();
    let topology = format!(
        "name: t\nkafka: {{brokers: k}}\nschemas: {{file: s, namespace: prod.}}\nstreams: [{{from_pattern: '.*a', {stream}}}]"
    );
    run(&["preview", "t.yaml", "-"], &[("t.yaml", &topology), ("s", &schemas)], line)
}

fn result(stream: &str, value: Value) -> Value {
    let done = preview(stream, &json!({"topic": "prod.a", "value": value}).to_string());
    serde_json::from_str(&done.stdout).expect(&done.stderr)
}

fn header<'a>(result: &'a Value, name: &str) -> Option<&'a str> {
    result["headers"].as_array()?.iter().find(|header| header[0] == name)?[1].as_str()
}

fn message(result: &Value) -> &str {
    header(result, "__streams.errors.message").unwrap_or("no dead letter")
}

#[test]
fn kafkas_own_words_are_accepted() {
    for topology in [
        "kafka: {brokers: k}\nstart_at: earliest",
        "kafka: {brokers: k}\nstart_at: LATEST",
        "x-shared: &shared {acks: ALL, max.poll.records: 5}\nkafka: {brokers: k, properties: *shared}",
        "kafka: {brokers: k, properties: {partition.assignment.strategy: a.RangeAssignor}}",
        "kafka: {properties_file: c}",
    ] {
        let done = check(topology, "\u{feff}bootstrap.servers=k:1\r\n");
        assert_eq!(done.status, 0, "{topology}: {}", done.stderr);
    }
}

#[test]
fn what_cannot_work_is_named_without_a_secret() {
    let from_file = "kafka: {brokers: k, properties_file: c}";
    for (topology, properties, cause) in [
        ("kafka: {brokers: $BROKERS}", "", "`${VAR}`"),
        ("kafka:\n  brokers: \u{201c}k:9092\u{201d}", "", "quotation mark"),
        ("kafka:\n\u{a0}\u{a0}brokers: k", "", "line 4 holds a no-break space"),
        ("kafka: {brokers: k, properties: {sasl.password:hunter2}}", "", "`sasl.password: VALUE`"),
        ("kafka: {brokers: k}\nschemas: {password=hunter2}", "", "`password: VALUE`"),
        ("kafka: {brokers: k, properties_file: absent}", "", "cannot read absent"),
        (from_file, "ssl.keystore.pasword=hunter2", "ssl.keystore.pasword"),
        (from_file, "\u{a0}security.protocol=SSL", "plain spaces"),
        (from_file, "sasl.jaas.config=a.IAMLoginModule required x=\"hunter2\";", "MSK IAM"),
        (from_file, "sasl.password\u{a0}hunter2", "c:1: write `name=value`"),
        (from_file, "sasl.password=\nhunter2", "c:2: expected `name=value`"),
        (from_file, "ssl.key.pem=-----BEGIN PRIVATE KEY-----\nhunter2+/\n", "c:2: expected"),
        (from_file, "consumer.security.protocol=SSL", "as `security.protocol`"),
        (from_file, "Security.Protocol=SSL", "as `security.protocol`"),
        (from_file, "ssl.enabled.protocols=TLSv1.1", "ssl.enabled.protocols"),
    ] {
        let done = check(topology, properties);
        assert!(done.status == 2 && done.stderr.contains(cause), "{cause}: {}", done.stderr);
        assert!(!done.stderr.contains("hunter2"));
    }
}

#[test]
fn a_path_is_relative_to_its_file_and_never_to_the_working_directory() {
    let streams = "streams: [{from: a}]";
    for (rest, java) in [
        ("properties: {ssl.ca.location: here}}", ""),
        ("properties: {sasl.oauthbearer.token.endpoint.url: 'file:here'}}", ""),
        ("properties: {sasl.password: '${file:here}'}}", ""),
        ("properties_file: c}", "ssl.truststore.location=here"),
        ("properties_file: here}", ""),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let write = |path, text: &str| std::fs::write(folder.path().join(path), text).unwrap();
        let check = || metamirror(&["check", "conf/t.yaml", "--offline"], folder.path(), b"");
        std::fs::create_dir(folder.path().join("conf")).unwrap();
        write("conf/t.yaml", &format!("name: t\n{streams}\nkafka: {{brokers: k, {rest}"));
        write("conf/c", java);
        write("here", "client.id=a");
        let done = check();
        let cause = "conf/here does not exist. The working directory has `here`";
        assert!(done.status == 2 && done.stderr.contains(cause), "{rest}: {}", done.stderr);

        write("conf/here", "client.id=a");
        let done = check();
        assert_eq!(done.status, 0, "{rest}: {}", done.stderr);
    }
}

#[test]
fn the_tuning_of_librdkafkas_consumer_and_producer_has_no_effect() {
    for (key, value) in
        [("retries", "3"), ("delivery.timeout.ms", "9000"), ("enable.partition.eof", "false")]
    {
        let done = check(&format!("kafka: {{brokers: k, properties: {{{key}: {value}}}}}"), "");
        let warning = format!("`{key}` has no effect");
        assert!(done.status == 0 && done.stdout.contains(&warning), "{key}: {}", done.stderr);
    }
}

#[test]
fn a_security_property_without_effect_gets_a_warning() {
    for (properties, warning) in [
        ("sasl.jaas.config=a.PlainLoginModule required username=u password=p;", "SASL is not used"),
        ("ssl.endpoint.identification.algorithm=https", "TLS is not used"),
        ("security.protocol=SSL\nssl.cipher.suites=TLS_AES_128_GCM_SHA256:HIGH", "TLS 1.3"),
    ] {
        let done = check("kafka: {brokers: k, properties_file: c}", properties);
        assert!(done.stdout.contains(warning), "{warning}: {}{}", done.stdout, done.stderr);
    }
}

#[test]
fn kcats_lines_are_read_and_other_lines_are_explained() {
    let kcat = r#"{"topic":"a","partition":1,"offset":4,"tstype":"create","ts":5,"broker":1,"headers":["id","m","x",null],"key":null,"payload":"{}"}"#;
    let read: Value = serde_json::from_str(&preview("", kcat).stdout).unwrap();
    assert_eq!(
        (header(&read, "id"), header(&read, "metamirror.source")),
        (Some("m"), Some("a:1:4"))
    );
    assert_eq!((&read["timestamp"], &read["headers"][0]), (&json!(5), &json!(["x", null])));
    for (line, cause) in [
        (r#"{"order":7}"#, "inspect --dump"),
        ("plain text", "inspect --dump"),
        (r#"{"topic":"a","value":"","partition":"1"}"#, "`partition`: invalid type"),
        (r#"{"topic":"a","partition":0,"offset":0,"payload":{"n":1}}"#, "without `-s`"),
    ] {
        assert!(preview("", line).stderr.contains(cause), "{line}");
    }
}

#[test]
fn a_payload_comes_out_of_a_string() {
    let read = |encoding: &str, payload: Value| {
        let reader = format!(
            "readers: [{{json_pointer: {{id: /id, payload: /p, payload_encoding: {encoding}}}}}]"
        );
        result(&reader, json!({"id": 1, "p": payload}).to_string().into())
    };
    assert_eq!(read("string", json!("{\"\u{e9}\":7}"))["value"], "{\"\u{e9}\":7}");
    assert_eq!(read("base64", json!("e30="))["value"], "{}");
    assert!(message(&read("string", json!({}))).contains("no string"));
    assert!(message(&read("base64", json!("!"))).contains("not Base64"));
}

#[test]
fn a_time_without_a_zone_is_never_guessed() {
    let read = |zone: &str, at: &str| {
        let stream = format!(
            "output: {{headers: text}}, readers: [{{json_pointer: {{id: /id, timestamp: /at, {zone}}}}}]"
        );
        result(&stream, json!({"id": 1, "at": at}).to_string().into())
    };
    assert!(message(&read("", "2025-06-15T15:06:40")).contains("no zone"));
    for at in ["2025-06-15 17:06:40", "2025-06-15T15:06:40Z"] {
        assert_eq!(
            header(&read("timestamp_zone: '+02:00'", at), "timestamp"),
            Some("1750000000000")
        );
    }
}

#[test]
fn a_namespace_may_end_in_its_separator_and_other_framings_are_named() {
    let read = |base64: &str| result("content_type: avro", json!({"base64": base64}));
    assert_eq!(read("Ag==")["outcome"], "mirrored");
    assert!(message(&read("wwEBAgMEBQYHCAI=")).contains("single-object"));
    assert!(message(&read("T2JqAQI=")).contains("container file"));
}

#[test]
fn a_cloudevent_gets_no_content_type_that_its_data_belies() {
    let stream = "readers: [cloudevents], output: {headers: cloudevents}";
    let event =
        |rest: &str| format!(r#"{{"specversion":"1.0","id":"e","source":"/","type":"t"{rest}}}"#);
    for (value, payload, media_type) in [
        ("<xml/>".to_owned(), "<xml/>", None),
        ("[1]".to_owned(), "[1]", Some("application/json")),
        (event(""), "", None),
        (event(r#","data":null"#), "null", Some("application/json")),
    ] {
        let read = result(stream, value.into());
        assert_eq!((&read["value"], header(&read, "content-type")), (&json!(payload), media_type));
    }
}

#[test]
fn an_unwrapped_cloudevent_is_not_called_structured() {
    let read = |rest: &str| {
        let value = format!(r#"{{"specversion":"1.0","id":"e","source":"/","type":"t"{rest}}}"#);
        let headers = [["content-type", "application/cloudevents+json"]];
        let line = json!({"topic": "a", "value": value, "headers": headers}).to_string();
        serde_json::from_str::<Value>(&preview("readers: [cloudevents]", &line).stdout).unwrap()
    };
    assert_eq!(
        (&read("")["outcome"], header(&read(""), "content-type")),
        (&json!("mirrored"), None)
    );
    assert!(message(&read(r#","data_base64":1234"#)).contains("not Base64"));
}
