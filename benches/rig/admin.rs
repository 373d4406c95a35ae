//! Topics and offsets.

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::clients::{PATIENCE, config, partitions, reader, total};

pub fn create(brokers: &str, topics: &[String], count: i32) -> Result<()> {
    let new: Vec<_> =
        topics.iter().map(|name| NewTopic::new(name, count, TopicReplication::Fixed(1))).collect();
    succeed(block_on(admin(brokers)?.create_topics(&new, &options()))?)?;
    // The controller answers before the broker has opened the logs.
    let client = config(brokers, &[]).create()?;
    let Some(last) = topics.last() else { return Ok(()) };
    retry(|| total(&client, &partitions(&client, last, Offset::End)?).map(drop))
}

pub fn delete(brokers: &str, topics: &[String]) -> Result<()> {
    let topics: Vec<_> = topics.iter().map(String::as_str).collect();
    succeed(block_on(admin(brokers)?.delete_topics(&topics, &options()))?)
}

pub fn commit(brokers: &str, group: &str, topic: &str, offset: i64) -> Result<()> {
    let offsets = partitions(&reader(brokers, &[])?, topic, Offset::Offset(offset))?;
    commit_offsets(brokers, group, &offsets)
}

pub fn commit_offsets(brokers: &str, group: &str, offsets: &TopicPartitionList) -> Result<()> {
    let client = reader(brokers, &[("group.id", group)])?;
    // A new cluster has no coordinator until one is asked for.
    retry(|| Ok(client.commit(offsets, CommitMode::Sync)?))
}

pub fn be_member(brokers: &str, group: &str, topic: &str) -> Result<()> {
    let client = reader(brokers, &[("group.id", group), ("max.poll.interval.ms", "3600000")])?;
    client.subscribe(&[topic])?;
    while client.assignment()?.count() == 0 {
        client.poll(Duration::from_millis(20)).transpose()?;
    }
    println!("joined");
    std::io::read_to_string(std::io::stdin())?;
    Ok(())
}

pub fn watch(brokers: &str, topic: &str) -> Result<()> {
    // The last stable offset would move only once for each transaction.
    let client = reader(brokers, &[("isolation.level", "read_uncommitted")])?;
    let ends = partitions(&client, topic, Offset::End)?;
    // Each partition in a request costs the broker time that the contender could use.
    let pause = Duration::from_micros(25_000 + 200 * ends.count() as u64);
    loop {
        let total = total(&client, &ends)?;
        writeln!(std::io::stdout(), "{total}")?;
        sleep(pause);
    }
}

fn admin(brokers: &str) -> Result<AdminClient<DefaultClientContext>> {
    Ok(config(brokers, &[]).create()?)
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(PATIENCE))
}

fn succeed(results: Vec<TopicResult>) -> Result<()> {
    let failure = results.into_iter().find_map(Result::err);
    failure.map_or(Ok(()), |(topic, code)| Err(anyhow!("`{topic}`: {code}")))
}

fn retry(attempt: impl Fn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}
