//! Routing, and what the readers' merge reports. `tests/offline` covers the public API.

use super::{Field, IdSource, Outcome, Processor, Topology};
use crate::avro::SchemaList;
use crate::record::Record;

#[test]
fn a_pattern_leaves_out_internal_listed_and_own_topics() {
    let mut builder = Topology::builder();
    builder.stream_pattern(".*").to("v2.{topic}").dead_letters("all.dlq");
    builder.stream(["listed"]).to("elsewhere");
    let topology = builder.build().unwrap();
    let mirror = |topic| topology.route(topic).map(|route| route.mirror.to_string());
    assert_eq!((mirror("a"), mirror("listed")), (Some("v2.a".into()), Some("elsewhere".into())));
    for topic in ["__consumer_offsets", "v2.a", "v2.v2.a", "all.dlq", "elsewhere", "listed.dlq"] {
        assert_eq!(mirror(topic), None, "{topic}");
    }
}

#[test]
fn a_pattern_matches_whole_names() {
    let mut builder = Topology::builder();
    builder.stream_pattern("a|b");
    let topology = builder.build().unwrap();
    assert_eq!(
        ["a", "b", "ab", "xb"].map(|topic| topology.route(topic).is_some()),
        [true, true, false, false]
    );
}

#[test]
fn patterns_that_clash_on_real_names_both_stop() {
    let mut builder = Topology::builder();
    builder.stream_pattern(r"eu\..*").to("{topic}.v2");
    builder.stream_pattern(r".*\.v2").to("eu.{topic}");
    let routes = builder.build().unwrap().routes(["eu.a", "eu.b", "a.v2"]);
    assert_eq!(
        routes.iter().map(|(_, clash)| clash.is_some()).collect::<Vec<_>>(),
        [true, false, true]
    );
}

#[test]
fn disagreements_are_reported_and_the_schema_that_fits_wins() {
    let mut builder = Topology::builder();
    builder.stream(["t"]);
    let schema = crate::avro::Schema::parse(r#""int""#, &[]).unwrap().registered(Some(40), Some(4));
    let schemas = SchemaList(vec![("t".into(), schema.into())]);
    let mut processor = Processor::new(&builder.build().unwrap().route("t").unwrap(), &schemas);

    let record = Record::new("t", r#"{"metadata":{"id":"a","timestamp":5,"k":"1"},"message":1}"#);
    let record = record.with_header("id", "a").with_header("ts", "6").with_header("h-k", "2");
    let Outcome::Mirror(_, facts) = processor.process(&record).unwrap() else { panic!() };
    assert_eq!(
        (facts.id_source, facts.disagreements),
        (IdSource::Both, [false, true, false, true])
    );

    let record = Record::new("t", [2]).with_header("sv", "4").with_header("sid", "41");
    let Outcome::Mirror(mirrored, facts) = processor.process(&record).unwrap() else { panic!() };
    assert!(facts.disagreements[Field::Schema as usize]);
    assert_eq!(mirrored.header("sid"), Some(&40i32.to_be_bytes()[..]));
}

#[test]
fn what_hermes_writes_costs_no_allocation() {
    let mut builder = Topology::builder();
    builder.stream(["t"]);
    let schema = r#"{"type":"record","name":"r","fields":[{"name":"n","type":"int"},
        {"name":"__metadata","type":["null",{"type":"map","values":"string"}]}]}"#;
    let schema = crate::avro::Schema::parse(schema, &[]).unwrap().registered(Some(40), Some(4));
    let schemas = SchemaList(vec![("t".into(), schema.into())]);
    let mut processor = Processor::new(&builder.build().unwrap().route("t").unwrap(), &schemas);

    let metadata = r#"{"timestamp":5,"id":"a","externalMetadata":{"k":"1","l":"2"}}"#;
    let json = Record::new("t", format!(r#"{{"_w":true,"metadata":{metadata},"message":1}}"#));
    let avro = Record::new("t", *b"\x02\x02\x04\x12messageId\x02a\x02k\x021\x00");
    let in_headers = Record::new("t", "{}").with_header("id", "a").with_header("h-k", "1");
    let records =
        [json.clone(), json.with_header("h-k", "1"), avro.with_header("sv", "4"), in_headers];
    let mut process_all = || {
        for record in &records {
            let outcome = processor.process(record).unwrap();
            assert!(matches!(&outcome, Outcome::Mirror(copy, _) if copy.header("h-k").is_some()));
            outcome.recycle();
        }
    };
    // The lists take turns, so each needs a few records to reach its size.
    (0..10).for_each(|_| process_all());
    assert_eq!(allocation_counter::measure(process_all).count_total, 0);
}
