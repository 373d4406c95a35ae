//! Holds the skip plan against `apache-avro` on generated schemas and values.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::decode::Decoder;
use super::plan::MAX_DEPTH;
use super::{Misfit, Schema};

type Generate = Box<dyn Fn(&mut Rng) -> Value>;

fn text(random: &mut Rng) -> String {
    (0..random.usize(..200) / 20 * random.usize(..20)).map(|_| random.char('a'..='ż')).collect()
}

/// A schema and a generator of its values. `kind` picks the type.
fn any_type(random: &mut Rng, kind: u8, depth: u8) -> (Json, Generate) {
    let name = format!("n{}", random.u64(..));
    let nested = |random: &mut Rng| {
        let kind = random.u8(..if depth < 4 { 14 } else { 10 });
        any_type(random, kind, depth + 1)
    };
    match kind {
        0 => (json!("null"), Box::new(|_| Value::Null)),
        1 => (json!("boolean"), Box::new(|r| Value::Boolean(r.bool()))),
        2 => (json!("int"), Box::new(|r| Value::Int(r.i32(..) >> r.u8(..32)))),
        3 => (json!("long"), Box::new(|r| Value::Long(r.i64(..) >> r.u8(..64)))),
        4 => (json!("float"), Box::new(|r| Value::Float(r.f32()))),
        5 => (json!("double"), Box::new(|r| Value::Double(r.f64()))),
        6 => (json!("bytes"), Box::new(|r| Value::Bytes(text(r).into()))),
        7 => (json!({"type": "string"}), Box::new(|r| Value::String(text(r)))),
        8 => {
            let size = random.usize(..6);
            (
                json!({"type": "fixed", "name": name, "size": size}),
                Box::new(move |r| Value::Fixed(size, vec![r.u8(..); size])),
            )
        }
        9 => {
            let symbols: Vec<_> =
                (0..random.u32(1..100)).map(|index| format!("s{index}")).collect();
            let count = symbols.len() as u32;
            let symbol = move |r: &mut Rng| {
                Some(r.u32(..count)).map(|at| Value::Enum(at, format!("s{at}"))).unwrap()
            };
            (json!({"type": "enum", "name": name, "symbols": symbols}), Box::new(symbol))
        }
        10 => {
            let (items, item) = nested(random);
            (
                json!({"type": "array", "items": items}),
                Box::new(move |r| Value::Array((0..r.u8(..4)).map(|_| item(r)).collect())),
            )
        }
        11 => {
            let (values, value) = nested(random);
            let map = move |r: &mut Rng| {
                Value::Map((0..r.u8(..4)).map(|_| (text(r), value(r))).collect())
            };
            (json!({"type": "map", "values": values}), Box::new(map))
        }
        12 => {
            let fields =
                (0..random.usize(..4)).map(|index| (format!("f{index}"), nested(random))).collect();
            record(&name, fields)
        }
        _ => {
            let mut kinds: Vec<u8> = (0..13).collect();
            random.shuffle(&mut kinds);
            let (branches, values): (Vec<_>, Vec<_>) = kinds[..random.usize(1..4)]
                .iter()
                .map(|kind| any_type(random, *kind, depth + 1))
                .unzip();
            let branch = move |r: &mut Rng| {
                Some(r.usize(..values.len()))
                    .map(|at| Value::Union(at as u32, Box::new(values[at](r))))
                    .unwrap()
            };
            (json!(branches), Box::new(branch))
        }
    }
}

fn record(name: &str, fields: Vec<(String, (Json, Generate))>) -> (Json, Generate) {
    let declared: Vec<_> =
        fields.iter().map(|(name, (kind, _))| json!({"name": name, "type": kind})).collect();
    let generate = move |r: &mut Rng| {
        Value::Record(fields.iter().map(|(name, (_, value))| (name.clone(), value(r))).collect())
    };
    (json!({"type": "record", "name": name, "fields": declared}), Box::new(generate))
}

#[test]
fn the_skip_plan_agrees_with_apache_avro() {
    let (mut damaged_fits, mut damaged_misfits) = (0, 0);
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let mut fields: Vec<_> = (0..random.usize(..6))
            .map(|index| {
                Some(random.u8(..14))
                    .map(|kind| (format!("f{index}"), any_type(random, kind, 0)))
                    .unwrap()
            })
            .collect();
        let (at, id) = (random.usize(..=fields.len()), text(random));
        let map = Value::Union(
            1,
            Box::new(Value::Map([("messageId".to_owned(), Value::String(id.clone()))].into())),
        );
        fields.insert(
            at,
            (
                "__metadata".into(),
                (
                    json!(["null", {"type": "map", "values": "string"}]),
                    Box::new(move |_| map.clone()),
                ),
            ),
        );
        let (json, generate) = record("Root", fields);
        let (ours, theirs) = (
            Schema::parse(&json.to_string(), &[]).unwrap(),
            apache_avro::Schema::parse(json).unwrap(),
        );
        // Also sets the library's limits, which the damaged datums need.
        let decoder = Decoder::new(&ours).unwrap();
        let decode = |mut datum: &[u8]| {
            let value =
                GenericDatumReader::builder(&theirs).build().unwrap().read_value(&mut datum);
            value.ok().filter(|_| datum.is_empty())
        };

        let Value::Record(mut value) = generate(random) else { unreachable!() };
        let datum = GenericDatumWriter::builder(&theirs)
            .build()
            .unwrap()
            .write_value_to_vec(Value::Record(value.clone()))
            .unwrap();
        let read = ours.read(&datum, "__metadata").unwrap();
        assert_eq!(read.metadata, [(&b"messageId"[..], id.as_bytes())], "seed {seed}");
        value[at].1 = Value::Union(0, Box::new(Value::Null));
        assert_eq!(decode(&read.payload), Some(Value::Record(value)), "seed {seed}");
        assert_eq!(decoder.decode(&datum).unwrap()["__metadata"]["messageId"], id, "seed {seed}");
        assert_eq!(
            ours.read(&[&datum[..], &[0]].concat(), "__metadata").unwrap_err(),
            Misfit::LeftOver
        );
        assert!(
            ours.read(&datum[..random.usize(..datum.len())], "__metadata").is_err(),
            "seed {seed}"
        );

        // Only one way round: we do not ask that strings be UTF-8, as Java Avro does not.
        for _ in 0..10 {
            let mut damaged = datum.clone();
            damaged[random.usize(..datum.len())] = random.u8(..0x80);
            match (ours.read(&damaged, "__metadata"), decode(&damaged)) {
                (Ok(read), Some(_)) => damaged_fits += usize::from(decode(&read.payload).is_some()),
                (Err(_), None) => damaged_misfits += 1,
                // The library reads the end of its input as a null in some places.
                (Err(misfit), Some(_)) => assert_eq!(misfit, Misfit::Cut, "seed {seed}"),
                (Ok(_), None) => {}
            }
        }
    }
    assert!(damaged_fits > 1000 && damaged_misfits > 1000, "{damaged_fits} and {damaged_misfits}");
}

fn wrapping(kind: &str) -> Schema {
    Schema::parse(
        &format!(r#"{{"type":"record","name":"R","fields":[{{"name":"f","type":{kind}}}]}}"#),
        &[],
    )
    .unwrap()
}

#[test]
fn nesting_is_followed_up_to_the_limit_and_no_further() {
    let list = wrapping(r#"["null","R"]"#);
    let links = |count| [vec![2; count], vec![0]].concat();
    assert!(list.read(&links(MAX_DEPTH - 1), "").is_ok());
    assert_eq!(list.read(&links(MAX_DEPTH), "").unwrap_err(), Misfit::TooDeep);
    assert_eq!(wrapping(r#""R""#).read(&[], "").unwrap_err(), Misfit::TooDeep);
    let deep = format!("{}\"int\"{}", r#"{"type":"array","items":"#.repeat(300), "}".repeat(300));
    assert!(Schema::parse(&deep, &[]).unwrap_err().contains("nested more than 200"));
}

#[test]
fn huge_counts_cost_no_time() {
    let count = b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00";
    let of = |items: &str| wrapping(&format!(r#"{{"type":"array","items":{items}}}"#));
    assert!(
        of(r#"{"type":"record","name":"E","fields":[{"name":"n","type":"null"}]}"#)
            .read(count, "")
            .is_ok()
    );
    for items in [r#""double""#, r#""int""#, r#"["null"]"#, r#"{"type":"map","values":"null"}"#] {
        assert_eq!(of(items).read(count, "").unwrap_err(), Misfit::Cut);
    }
}

#[test]
fn schemas_that_only_java_accepts_are_read() {
    let twice = r#"[{"type":"fixed","name":"F","size":1},{"type":"array","items":{"type":"fixed","name":"F","size":1}}]"#;
    let no_namespace =
        r#"{"type":"record","name":"a.In","fields":[{"name":"r","type":["null","R"]}]}"#;
    let odd_attributes = r#"{"type":"int","logicalType":7,"default":1e999,"doc":"\ud83d"}"#;
    for (kind, datum) in [
        (twice, &[0, 7][..]),
        (no_namespace, &[0]),
        (odd_attributes, &[2]),
        (r#"{"type":{"type":"int"}}"#, &[2]),
    ] {
        let schema = wrapping(kind);
        assert!(
            schema.read(datum, "").is_ok() && Decoder::new(&schema).unwrap().decode(datum).is_ok(),
            "{kind}"
        );
    }
    assert_eq!(
        Schema::parse(r#"["null","Nope"]"#, &[]).unwrap_err(),
        "the type `Nope` is not defined"
    );
}
