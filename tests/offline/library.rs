use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use metamirror::avro::BlankMetadata;
use metamirror::reader::{Content, ContentType, MessageContentReader, Reading, Topic};
use metamirror::{
    App, CloudEventsAttributes, Compression, Defect, Header, HeaderStyle, Piped, Reason, Record,
    State, Step, Stream, TimestampStyle, Topology, TopologyTestDriver, ValueStyle,
};

use crate::in_repository;

fn driver(build: impl FnOnce(&mut Stream) -> &mut Stream) -> TopologyTestDriver {
    let mut builder = Topology::builder();
    build(builder.stream(["t"]));
    TopologyTestDriver::new(builder.build().unwrap())
}

fn failure(driver: &mut TopologyTestDriver, value: &str) -> String {
    let Ok(Piped::DeadLetter(defect)) = driver.pipe(Record::new("t", value)) else {
        panic!("{value} went through")
    };
    assert_eq!(defect.reason(), Reason::ProcessingFailed);
    defect.message().to_owned()
}

#[test]
fn steps_run_in_order_and_cannot_remove_provenance() {
    let peeked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&peeked);
    let mut driver = driver(|stream| {
        stream
            .filter(|message| message.id() != "skip")
            .map_values(|value, message| Ok([value, message.id().as_bytes()].concat()))
            .map_headers(|headers| {
                *headers = vec![Header::new("metamirror.source", "forged"), Header::new("a", "b")];
                Ok(())
            })
            .peek(move |message| {
                _ = counter.fetch_add(message.value().map_or(100, <[u8]>::len), Ordering::Relaxed)
            })
            .to("out")
    });
    assert_eq!(driver.pipe(Record::new("t", "v").with_header("id", "skip")), Ok(Piped::Filtered));
    assert_eq!(driver.pipe(Record::new("t", "v").with_header("id", "1")), Ok(Piped::Mirrored));
    assert_eq!(driver.pipe(tombstone()), Ok(Piped::Mirrored));

    let out = driver.read("out");
    assert_eq!(
        out[0],
        Record::new("out", "v1").with_header("a", "b").with_header("metamirror.source", "t:0:1")
    );
    assert_eq!((out[1].offset, &out[1].value, peeked.load(Ordering::Relaxed)), (1, &None, 102));
    assert!(driver.read("out").is_empty() && driver.pipe(Record::new("other", "")).is_err());
}

#[test]
fn an_error_or_a_panic_in_a_closure_becomes_a_dead_letter() {
    let mut driver = driver(|stream| {
        stream.map_values(|value, _| {
            let number: u8 = std::str::from_utf8(value)?.parse()?;
            Ok(vec![100 / number])
        })
    });
    assert_eq!(failure(&mut driver, "x"), "map_values: invalid digit found in string");
    assert_eq!(failure(&mut driver, "0"), "map_values panicked: attempt to divide by zero");
    assert_eq!(driver.pipe(Record::new("t", "1")), Ok(Piped::Mirrored));
    assert_eq!(driver.read("t.dlq")[1].value.as_deref(), Some(&b"0"[..]));
}

#[test]
fn a_reader_that_panics_is_replaced() {
    struct Fragile(bool);

    impl MessageContentReader for Fragile {
        fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
            assert!(!self.0, "used after a panic");
            self.0 = true;
            assert!(record.value.as_deref() != Some(b"bad"), "boom");
            self.0 = false;
            Ok(if record.key.is_some() {
                Reading::NotReady
            } else {
                Reading::Content(Content::in_body("any"))
            })
        }
    }

    let mut driver = driver(|stream| stream.read_with(|_: &Topic| Fragile(false)));
    assert_eq!(failure(&mut driver, "bad"), "a reader panicked: boom");
    assert_eq!(driver.pipe(Record::new("t", "good")), Ok(Piped::Mirrored));
    assert_eq!(driver.pipe(Record::new("t", "good").with_key("k")), Ok(Piped::NotReady));
}

#[test]
fn a_file_builds_the_same_topology_as_code() {
    let mut builder = Topology::builder();
    builder.stream(["shop.payments_avro", "shop.refunds_avro"]).output(
        ValueStyle::Confluent,
        HeaderStyle::Hermes,
        TimestampStyle::Source,
    );
    let (built, loaded) =
        (builder.build().unwrap(), App::new().load(in_repository("topologies/avro.yaml")).unwrap());
    assert_eq!(built.describe(), loaded.describe());

    for topology in [built, loaded] {
        let mut driver = TopologyTestDriver::new(topology);
        driver.register_schema("shop.refunds", 1, 7, r#""long""#).unwrap();
        driver.pipe(Record::new("shop.refunds_avro", [2])).unwrap();
        assert_eq!(
            driver.read("shop.refunds_avro.mirror")[0].value.as_deref(),
            Some(&[0, 0, 0, 0, 7, 2][..])
        );
    }
}

fn tombstone() -> Record<'static> {
    let mut record = Record::new("t", "").with_key("k").with_header("x-test", "1");
    record.value = None;
    record
}

fn load(app: &App, rest: &str) -> Result<Topology, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.yaml");
    std::fs::write(&path, format!("name: t\nkafka: {{brokers: b}}\n{rest}")).unwrap();
    std::fs::write(folder.path().join("s.avsc"), SCHEMA).unwrap();
    app.load(path).map_err(|error| error.to_string())
}

const SCHEMA: &str = r#"{"type":"record","name":"r","fields":[{"name":"n","type":"int"},
    {"name":"__metadata","type":["null",{"type":"map","values":"string"}]}]}"#;

#[test]
fn no_filter_drops_a_tombstone() {
    let in_file = |rest| TopologyTestDriver::new(load(&App::new(), rest).unwrap());
    for mut driver in [
        driver(|stream| stream.filter(|message| message.value().unwrap().is_empty())),
        driver(|stream| stream.filter_not(|message| message.key() == Some(b"k"))),
        in_file("streams: {from: t, keep: {header: other}}"),
        in_file("streams: {from: t, drop: {header: x-test}}"),
    ] {
        let value = Record::new("t", "v").with_key("k").with_header("x-test", "1");
        assert_eq!(driver.pipe(value), Ok(Piped::Filtered));
        assert_eq!(driver.pipe(tombstone()), Ok(Piped::Mirrored));
    }
}

#[test]
fn what_streams_would_do_otherwise_is_refused() {
    let refusal = |build: fn(&mut Stream) -> &mut Stream| {
        let mut builder = Topology::builder();
        build(builder.stream(["t"]));
        builder.build().err().map(|error| error.to_string()).unwrap_or_default()
    };
    assert!(refusal(|s| s.to("a").to("b")).starts_with("`to` is called twice, with `a` and `b`"));
    assert!(refusal(|s| s.to("a").filter(|_| false)).starts_with("`filter` comes after `to`"));
    assert!(refusal(|s| s.dead_letters("a").dead_letters("b")).contains("called twice"));
    assert!(refusal(|s| s.copy().filter(|_| false)).contains("does not go with `mode: copy`"));
    assert!(refusal(|s| s.deny_extras(["h-Cookie"])).contains("leave out `h-`"));
    assert!(refusal(|s| s.exclude("a")).contains("goes with `from_pattern`"));
    assert!(!refusal(|s| s.schema("{", None)).is_empty());
    assert_eq!(refusal(|s| s.to("a").dead_letters("b").peek(|_| {})), "");
}

#[test]
fn code_says_all_that_a_file_does() {
    let file = "schemas: {namespace: prod}
streams:
  - from_pattern: prod_.*
    exclude: .*[.]internal
    after: old
    schema: s.avsc
    schema_id: 7
    extras: {allow: [a, b, c], deny: b, rename: {a: z}, unprefixed: c}
    output: {headers: cloudevents, compression: zstd, metadata: empty_map, cloudevents: {source: /shop}}
  - {from: other, mode: copy}";
    let mut attributes = CloudEventsAttributes::default();
    attributes.source = "/shop".into();
    let mut builder = Topology::builder();
    builder
        .namespace("prod")
        .stream_pattern("prod_.*")
        .exclude(".*[.]internal")
        .after("old")
        .schema(SCHEMA, Some(7))
        .allow_extras(["a", "b", "c"])
        .deny_extras(["b"])
        .rename_extra("a", "z")
        .unprefixed_extras(["c"])
        .output(ValueStyle::Bare, HeaderStyle::CloudEvents, TimestampStyle::Source)
        .compression(Compression::Zstd)
        .blank_metadata(BlankMetadata::EmptyMap)
        .cloudevents(attributes);
    builder.stream(["other"]).copy();
    let in_code = load(&App::new().topology(builder.build().unwrap()), "").unwrap();

    let [from_code, from_file] = [in_code, load(&App::new(), file).unwrap()].map(|topology| {
        let mut driver = TopologyTestDriver::new(topology);
        let record = Record::new("prod_orders", [2, 0]).with_header("id", "i");
        let extras = ["h-a", "h-b", "h-c", "h-d"].into_iter();
        driver.pipe(extras.fold(record, |record, name| record.with_header(name, "1"))).unwrap();
        driver.pipe(Record::new("other", "v")).unwrap();
        assert!(driver.pipe(Record::new("prod_x.internal", "")).is_err());
        [driver.read("prod_orders.mirror").remove(0), driver.read("other.mirror").remove(0)]
    });
    assert_eq!(from_code, from_file);
    let expected = Record::new("prod_orders.mirror", [2, 2, 0])
        .with_header("ce_id", "i")
        .with_header("ce_specversion", "1.0")
        .with_header("ce_source", "/shop")
        .with_header("ce_type", "orders")
        .with_header("content-type", "application/avro")
        .with_header("ce_dataschema", "urn:avro:id:7")
        .with_header("h-z", "1")
        .with_header("c", "1")
        .with_header("metamirror.topology", "t")
        .with_header("metamirror.source", "prod_orders:0:0");
    assert_eq!(from_code[0], expected);
}

#[test]
fn streams_in_code_and_steps_by_name_mix_with_a_file() {
    #[derive(serde::Deserialize)]
    struct Append {
        text: String,
    }

    impl Step for Append {
        fn add_to(self, stream: &mut Stream) {
            stream.map_values(move |value, _| Ok([value, self.text.as_bytes()].concat()));
        }
    }

    let mut builder = Topology::builder();
    Append { text: "!".into() }.add_to(builder.stream(["code"]));
    let app = App::new().topology(builder.build().unwrap()).step::<Append>("append");
    let steps = "steps: [{append: {text: a}}, {append: {text: b}}]";
    let topology = load(&app, &format!("streams: {{from: file, to: out, {steps}}}"));
    let mut driver = TopologyTestDriver::new(topology.unwrap());
    for (source, mirror, value) in [("code", "code.mirror", "v!"), ("file", "out", "vab")] {
        driver.pipe(Record::new(source, "v")).unwrap();
        assert_eq!(driver.read(mirror)[0].value.as_deref(), Some(value.as_bytes()));
    }

    for (stream, expected) in [
        ("from: code", "3:17: streams.from: `code` is a source twice"),
        ("from: a, steps: apend", "unknown step `apend`; did you mean `append`?"),
        ("from: a, steps: append", "the key `text` is missing"),
    ] {
        let error = load(&app, &format!("streams: {{{stream}}}")).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn an_embedded_mirror_says_what_it_waits_for_and_can_be_started_again() {
    // Nothing answers there, and no other program can take the port.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let brokers = silent.local_addr().unwrap();
    let file = format!("{{name: t, kafka: {{brokers: '{brokers}'}}, streams: {{from: t}}}}");
    let registry = prometheus::Registry::new();
    for _ in 0..2 {
        let mut mirror = App::new().start_with(&file).await.unwrap();
        mirror.register_metrics(&registry).unwrap();
        assert!(mirror.register_metrics(&registry).is_err());
        let families = registry.gather();
        let ready = families.iter().find(|family| family.name() == "metamirror_ready").unwrap();
        assert_eq!(ready.get_metric()[0].get_gauge().get_value(), 0.0);
        let state = mirror.state();
        assert!(matches!(*state.borrow(), State::Waiting(_)));

        assert_eq!(mirror.close().await, Ok(()));
        assert_eq!(*state.borrow(), State::Closed);
        assert!(registry.gather().is_empty());
    }
    let error = App::new().start_with("name: t").await.err().unwrap();
    assert_eq!(error.to_string(), "TOPOLOGY:1:1: the key `kafka` is missing");
}

#[test]
fn a_builders_subject_stays_with_its_own_streams() {
    let built = |topic: &str, subject: Option<&str>| {
        let mut builder = Topology::builder();
        if let Some(subject) = subject {
            builder.default_subject(subject);
        }
        builder.stream([topic]).content_type(ContentType::Avro);
        builder.build().unwrap()
    };
    let app = App::new().topology(built("a", Some("own"))).topology(built("b", None));
    let file = "schemas: {subject: files}\nstreams: {from: c, content_type: avro}";
    let mut driver = TopologyTestDriver::new(load(&app, file).unwrap());
    driver.register_schema("own", 1, 1, r#""int""#).unwrap();
    driver.register_schema("files", 1, 2, r#""int""#).unwrap();
    for (topic, id) in [("a", 1), ("b", 2), ("c", 2)] {
        driver.pipe(Record::new(topic, [2])).unwrap();
        assert_eq!(
            driver.read(&format!("{topic}.mirror"))[0].header("sid"),
            Some(&[0, 0, 0, id][..])
        );
    }
}
