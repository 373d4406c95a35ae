//! `metamirror inspect`

mod print;
mod proposal;

use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use self::proposal::{Connection, scalar};
use super::output::{self, Bar};
use super::{Verdict, WrongCall};
use crate::config::{Loader, Plugins, Purpose};
use crate::log;
use crate::migrate::inspect::{self, Candidate, SampleSize};
use crate::migrate::{self, Sources, TopicChoice};
use crate::pattern::NamePattern;
use crate::reader::MessageContentReaderFactory;
use crate::record::Record;
use crate::record::file::Line;

/// What registries, Kafka Connect, MirrorMaker and Kafka Streams keep for themselves.
const INTERNAL_TOPICS: &str = r"_.*|.*connect-(configs?|offsets|status(es)?)|mm2-.*|.*\.internal|(.*\.)?heartbeats|.*-(changelog|repartition)";
/// The built-in readers that every survey runs, as the defaults or as parts of them.
const DEFAULT_READERS: [&str; 4] = ["headers", "body", "json", "avro"];
const CONNECT_READER: &str = "json_pointer: { payload: /payload }";
const EACH_END: u32 = 200;
const BETWEEN: u32 = 10_000;

#[derive(clap::Args)]
pub(super) struct Inspect {
    /// The topics to survey
    #[arg(required_unless_present = "pattern")]
    topics: Vec<String>,
    /// Survey the topics whose whole name matches this regular expression
    #[arg(long, visible_alias = "topics", value_name = "REGEX", conflicts_with = "topics")]
    pattern: Option<String>,
    /// Leave out the topics whose whole name matches; may be repeated
    #[arg(long, value_name = "REGEX", requires = "pattern", value_parser = |text: &str| NamePattern::new(text).map(|_| text.to_owned()))]
    exclude: Vec<String>,
    /// Do not leave out _schemas and the other topics that Kafka's own tools keep
    #[arg(long, requires = "pattern")]
    include_internal: bool,
    #[command(flatten)]
    connection: Connection,
    /// How many of a topic's oldest records to read, and as many of its newest [default: 200]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    sample: Option<u32>,
    /// How many more to read across the rest of the log [default: 10000, or 0 with --sample]
    #[arg(long, value_name = "N")]
    spread: Option<u32>,
    /// Also try a reader with options, written as an entry of `readers`; may be repeated. Those that need none are always tried
    #[arg(long = "reader", value_name = "YAML")]
    readers: Vec<String>,
    /// Describe every topic in full, however many there are
    #[arg(long)]
    details: bool,
    /// Write the sampled records to this record file, for `preview`; - is standard output
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Write a topology for these topics to this file, which must not exist yet; - is standard output
    #[arg(long, value_name = "FILE")]
    write_topology: Option<PathBuf>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn execute(self, plugins: &Plugins) -> anyhow::Result<Verdict> {
        let unwritable = |path: &Path, why: &dyn Display| {
            WrongCall(format!("cannot write {}: {why}", path.display()))
        };
        if let Some(path) = self.write_topology.as_ref().filter(|path| output::is_taken(path)) {
            return Err(unwritable(path, &"it exists, and may hold edits").into());
        }
        if self.dump.is_some() && self.dump == self.write_topology {
            return Err(WrongCall("--dump and --write-topology name the same file".into()).into());
        }
        let candidates = self.candidates(plugins)?;
        let job = Loader::default().load_text(
            &self.surveying_topology()?,
            Path::new("arguments"),
            Purpose::OneOff,
        )?;
        let migration =
            migrate::open(job, Path::new("TOPOLOGY"), &TopicChoice::default(), Sources::Required)?;

        let create = |path: &PathBuf| {
            output::create_file(path, output::Audience::Owner)
                .map(BufWriter::new)
                .map_err(|error| unwritable(path, &error))
        };
        let mut dump = self.dump.as_ref().map(create).transpose()?;
        let write = |record: &Record| match &mut dump {
            Some(file) => Ok(writeln!(file, "{}", serde_json::to_string(&Line::from(record))?)?),
            None => Ok(()),
        };
        let size = SampleSize {
            each_end: self.sample.unwrap_or(EACH_END),
            between: self.spread.unwrap_or(if self.sample.is_some() { 0 } else { BETWEEN }),
        };
        let inspection = Bar::during("topics", |progress| {
            inspect::run(&migration, size, &candidates, write, progress)
        })?;
        dump.iter_mut().try_for_each(Write::flush)?;

        if let Some(path) = &self.write_topology {
            let mut variables = Vec::new();
            let yaml = self.connection.yaml(Some(&mut variables))?
                + &self.connection.streams(&inspection.topics);
            output::replace_file(path, output::Audience::Anyone, |file| {
                Ok(file.write_all(yaml.as_bytes())?)
            })?;
            log::info!("wrote {}", path.display());
            variables.iter().for_each(|name| {
                log::warn!("the topology holds no secret: set the variable {name}")
            });
        }
        if self.json {
            output::json(&json!({"topics": inspection.topics, "groups": inspection.groups}))?;
        } else {
            print::print(&inspection, self.details)?;
        }
        Ok(Verdict::Clean)
    }

    /// Those of `--reader` come first, and so win where several fit as well.
    fn candidates(&self, plugins: &Plugins) -> anyhow::Result<Vec<Candidate>> {
        let mut candidates = Vec::new();
        for entry in self.readers.iter().map(|entry| entry.trim()) {
            if entry.is_empty() || entry.contains('\n') {
                return Err(WrongCall(
                    "--reader takes one line, such as 'json_pointer: {id: /id}'".into(),
                )
                .into());
            }
            candidates.push(Candidate::new(entry.to_owned(), plugins.parse_reader(entry)?));
        }
        for name in plugins.reader_names() {
            if plugins.is_built_in(name) && DEFAULT_READERS.contains(&name) {
                continue;
            }
            let entry = scalar(name);
            let is_given = |given: &Candidate| given.reader.name() == name;
            match plugins.parse_reader(&entry) {
                Ok(reader) => candidates.push(Candidate::new(entry, reader)),
                Err(_) if plugins.is_built_in(name) || candidates.iter().any(is_given) => {}
                Err(_) => {
                    log::warn!("the reader `{name}` needs options, so only --reader can try it")
                }
            }
        }
        if plugins.is_built_in("json_pointer") {
            let (entry, reader) =
                (CONNECT_READER.to_owned(), plugins.parse_reader(CONNECT_READER)?);
            candidates.push(Candidate { entry, reader, suits: inspect::suits_connect });
        }
        Ok(candidates)
    }

    /// A topology that reads the topics to survey, and has no target.
    fn surveying_topology(&self) -> std::io::Result<String> {
        let source = match &self.pattern {
            Some(pattern) => {
                let internal = (!self.include_internal).then_some(INTERNAL_TOPICS);
                let exclude: Vec<_> =
                    self.exclude.iter().map(String::as_str).chain(internal).collect();
                format!("from_pattern: {}\n    exclude: {}", scalar(pattern), json!(exclude))
            }
            None => format!("from: {}", json!(self.topics)),
        };
        Ok(format!("{}streams:\n  - {source}\n", self.connection.yaml(None)?))
    }
}
