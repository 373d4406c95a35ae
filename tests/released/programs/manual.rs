//! The code of the manual of commit 722b254, with what makes it a program.

use metamirror::reader::{BodyReader, HeaderReader};
use metamirror::{App, Header, Record, Topology, TopologyTestDriver};

fn main() -> Result<std::process::ExitCode, metamirror::TopologyError> {
    let mut builder = Topology::builder();
    builder
        .stream(["shop.orders"])
        .read_with(HeaderReader::default())
        .read_with(BodyReader::default())
        .filter(|message| message.extra("Tenant") != Some(b"test"))
        .map_values(|value, _| Ok(value.trim_ascii().to_vec()))
        .map_headers(|headers| Ok(headers.push(Header::new("region", "eu"))))
        .peek(|message| println!("{}", message.id()))
        .to("{topic}.v2");
    let topology = builder.build()?;

    let mut driver = TopologyTestDriver::new(topology.clone());
    driver.pipe(Record::new("shop.orders", "{}").with_header("id", "a1"))?;
    assert_eq!(driver.read("shop.orders.v2")[0].header("id"), Some(&b"a1"[..]));
    assert!(driver.read("shop.orders.dlq").is_empty());

    Ok(App::new().topology(topology).run())
}
