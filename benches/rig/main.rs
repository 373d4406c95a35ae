//! The benchmark's Kafka tools, and its floor. `benches/driver` runs them.

mod admin;
mod check;
mod clients;
mod fleet;
mod latency;
mod load;
mod orders;
mod records;

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Rig {
    /// The cluster's bootstrap address
    #[arg(long)]
    brokers: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create a topic, and wait until it is served
    Create { topic: String, partitions: i32 },
    /// Delete topics
    Delete { topics: Vec<String> },
    /// Set a group's offset in every partition of a topic
    Commit { group: String, topic: String, offset: i64 },
    /// Join a group that reads a topic, print a line, and leave when standard input ends
    Member { group: String, topic: String },
    /// Print the sum of a topic's end offsets, again and again
    Watch { topic: String },
    /// Print the Avro schema as a registry lists it
    Schemas { subject: String },
    /// Fill a topic with Hermes records
    Load(load::Load),
    /// Create and fill many topics, and commit offsets for many groups
    Fleet(fleet::Fleet),
    /// Copy batches through metamirror's client, touching no record
    Floor {
        group: String,
        source: String,
        mirror: String,
        /// The authority to trust, if the brokers speak TLS
        #[arg(long)]
        ca: Option<String>,
    },
    /// Verify every record of a mirror
    Check(check::Check),
    /// Write at a fixed rate, and print how long records take to reach the mirror
    Latency(latency::Latency),
}

fn main() -> anyhow::Result<()> {
    let Rig { brokers, command } = Rig::parse();
    match command {
        Command::Create { topic, partitions } => admin::create(&brokers, &[topic], partitions),
        Command::Delete { topics } => admin::delete(&brokers, &topics),
        Command::Commit { group, topic, offset } => admin::commit(&brokers, &group, &topic, offset),
        Command::Member { group, topic } => admin::be_member(&brokers, &group, &topic),
        Command::Watch { topic } => admin::watch(&brokers, &topic),
        Command::Schemas { subject } => {
            println!("{}", orders::schemas(&subject));
            Ok(())
        }
        Command::Load(load) => load.run(&brokers),
        Command::Fleet(fleet) => fleet.run(&brokers),
        Command::Floor { group, source, mirror, ca } => {
            let mut properties = std::collections::BTreeMap::new();
            if let Some(ca) = ca {
                properties.insert("security.protocol".into(), "ssl".into());
                properties.insert("ssl.ca.location".into(), ca);
            }
            metamirror::floor::copy(&brokers, properties, [&group, &source, &mirror])
        }
        Command::Check(check) => check.run(&brokers),
        Command::Latency(latency) => latency.run(&brokers),
    }
}
