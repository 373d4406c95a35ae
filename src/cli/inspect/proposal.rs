//! Writes the topology file that `inspect` connects with and proposes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;

use crate::kafka::path_in;
use crate::migrate::inspect::Survey;
use crate::secret::{is_secret_key, secrets_in_urls};
use crate::topology::Mode;

/// Above this many sources, a dead-letter topic for each would be a burden to the cluster.
const FEW_SOURCES: usize = 5;

/// All of a topology but its streams.
#[derive(clap::Args)]
pub(super) struct Connection {
    /// host:port, separated by commas
    #[arg(long, short, required_unless_present = "properties_file")]
    brokers: Option<String>,
    /// A Java client's properties, with `bootstrap.servers` unless --brokers is given
    #[arg(long, short = 'F', visible_alias = "command-config", value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// A client property; may be repeated. Give a secret as '${VAR}' or '${file:PATH}'
    #[arg(short = 'X', long = "property", value_name = "KEY=VALUE", value_parser = key_and_value)]
    properties: Vec<(String, String)>,
    /// Another cluster for the mirrors
    #[arg(long, value_name = "BROKERS")]
    target: Option<String>,
    /// A property for --target; may be repeated
    #[arg(long = "target-property", value_name = "KEY=VALUE", value_parser = key_and_value, requires = "target")]
    target_properties: Vec<(String, String)>,
    /// A Java client's properties for --target
    #[arg(long, value_name = "FILE", requires = "target")]
    target_properties_file: Option<PathBuf>,
    /// The URL of the schema registry of --target, whose ids the mirrors then have
    #[arg(long, value_name = "URL", requires = "target")]
    target_registry: Option<String>,
    /// As --registry-option, for --target-registry
    #[arg(long = "target-registry-option", value_name = "KEY=VALUE", value_parser = key_and_value, requires = "target_registry")]
    target_registry_options: Vec<(String, String)>,
    /// The URL of the schema registry, or several separated by commas
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// A file that export-schemas has written
    #[arg(long, value_name = "FILE", conflicts_with = "registry")]
    schemas: Option<PathBuf>,
    /// Another key of a topology's `schemas`, such as username, password, token or ca_file; may be repeated
    #[arg(long = "registry-option", value_name = "KEY=VALUE", value_parser = key_and_value, requires = "registry")]
    registry_options: Vec<(String, String)>,
    /// Propose to go on in the mirrors that the topology of this name has filled
    #[arg(long, value_name = "NAME")]
    after: Option<String>,
    /// The name of the proposed topology, and so its consumer group
    #[arg(long, default_value = "metamirror")]
    name: String,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}

/// A path among the arguments starts at the working directory, and one in a topology at that file.
fn with_whole_paths(properties: &[(String, String)]) -> std::io::Result<Vec<(String, String)>> {
    let mut properties = properties.to_vec();
    for (key, value) in &mut properties {
        let file = path_in(key, value).filter(|(_, path)| !path.is_empty() && !path.contains("${"));
        if let Some((scheme, path)) = file {
            *value = format!("{scheme}{}", std::path::absolute(path)?.display());
        }
    }
    Ok(properties)
}

/// A topology's paths are relative to itself, wherever it is written.
fn schema_keys(
    source: impl IntoIterator<Item = (String, String)>,
    options: &[(String, String)],
) -> std::io::Result<Vec<(String, String)>> {
    let mut keys = Vec::from_iter(source.into_iter().chain(options.iter().cloned()));
    for (_, path) in
        keys.iter_mut().filter(|(key, path)| key.ends_with("file") && !path.contains("${"))
    {
        *path = std::path::absolute(&*path)?.display().to_string();
    }
    Ok(keys)
}

impl Connection {
    /// With `variables` it is the proposal: it has the target, and a secret that was given as plain
    /// text is replaced by a variable, which is added.
    pub fn yaml(&self, mut variables: Option<&mut Vec<String>>) -> std::io::Result<String> {
        let target = self.target.as_ref().filter(|_| variables.is_some());
        let mut section = |prefix: &str, indent: &str, entries: Vec<(String, String)>| -> String {
            let line = |(key, mut value): (String, String)| {
                let is_secret = is_secret_key(&key) || !secrets_in_urls(&value).is_empty();
                if let Some(variables) =
                    variables.as_mut().filter(|_| is_secret && !value.contains("${"))
                {
                    let name = format!("{prefix}_{key}").to_uppercase().replace('.', "_");
                    value = format!("${{{name}}}");
                    variables.push(name);
                }
                format!("{indent}{}: {}\n", scalar(&key), scalar(&value))
            };
            entries.into_iter().map(line).collect()
        };
        let mut yaml = format!("name: {}\n", scalar(&self.name));
        let mut clusters =
            vec![("kafka", self.brokers.as_ref(), &self.properties_file, &self.properties)];
        clusters
            .extend(target.map(|_| {
                ("target", target, &self.target_properties_file, &self.target_properties)
            }));
        for (key, brokers, file, properties) in clusters {
            yaml += &format!("{key}:\n");
            if let Some(brokers) = brokers {
                yaml += &format!("  brokers: {}\n", scalar(brokers));
            }
            if let Some(file) = file {
                yaml += &format!(
                    "  properties_file: {}\n",
                    scalar(&std::path::absolute(file)?.to_string_lossy())
                );
            }
            if !properties.is_empty() {
                let properties = with_whole_paths(properties)?;
                yaml += &format!("  properties:\n{}", section(key, "    ", properties));
            }
        }
        if let Some(url) = self.target_registry.as_ref().filter(|_| target.is_some()) {
            let keys =
                schema_keys([("registry".to_owned(), url.clone())], &self.target_registry_options)?;
            yaml += &format!("  schemas:\n{}", section("target_schemas", "    ", keys));
        }
        let registry = self.registry.iter().map(|url| ("registry".to_owned(), url.clone()));
        let file = self.schemas.iter().map(|path| ("file".to_owned(), path.display().to_string()));
        let schemas = schema_keys(registry.chain(file), &self.registry_options)?;
        if !schemas.is_empty() {
            yaml += &format!("schemas:\n{}", section("schemas", "  ", schemas));
        }
        Ok(yaml)
    }

    /// One stream for each set of topics that are read alike.
    pub fn streams(&self, surveys: &[Survey]) -> String {
        let stem: String = self
            .name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' })
            .collect();
        let dead_letters =
            scalar(&format!("{}.dlq", if surveys.len() > FEW_SOURCES { &stem } else { "{topic}" }));
        let mut streams = BTreeMap::<String, Vec<&Survey>>::new();
        for survey in surveys {
            let name = survey.topic.strip_suffix("_avro").unwrap_or(&survey.topic);
            let is_copy = survey.mode == Mode::Copy;
            // Hermes derives its Kafka topics' names, so it needs the same ones should it move to the target.
            let to =
                scalar(if is_copy && self.target.is_some() { "{topic}" } else { "{topic}.mirror" });
            let mut options = format!("    to: {to}\n    dead_letters: {dead_letters}\n");
            options
                .extend(self.after.as_ref().map(|name| format!("    after: {}\n", scalar(name))));
            if is_copy {
                options += "    mode: copy\n";
            } else if survey.is_unmarked_avro {
                options += "    content_type: avro\n";
            }
            if !survey.readers.is_empty() {
                options += "    readers:\n";
                options.extend(survey.readers.iter().map(|entry| format!("      - {entry}\n")));
            }
            if !survey.unprefixed.is_empty() {
                let names = Vec::from_iter(survey.unprefixed.iter().copied()).join(", ");
                options += &format!("    extras: {{ unprefixed: [{names}] }}\n");
            }
            // A copy that names a subject says that its values are framed.
            let is_needed =
                |subject: &&str| if is_copy { survey.is_framed } else { *subject != name };
            if let Some(subject) = survey.subject.as_deref().filter(is_needed) {
                let template =
                    if subject == format!("{name}-value") { "{name}-value" } else { subject };
                options += &format!("    subject: {}\n", scalar(template));
            }
            streams.entry(options).or_default().push(survey);
        }
        let mut yaml = String::from("streams:\n");
        for (options, surveys) in streams {
            yaml += "  - from:\n";
            for survey in surveys {
                let failing = survey.failing();
                let note = format!(
                    "{}; {failing} of {} sampled records would be dead letters",
                    survey.content_type, survey.sampled
                );
                yaml += &format!("      - {}  # {note}\n", scalar(&survey.topic));
            }
            yaml += &options;
        }
        yaml
    }
}

/// JSON's strings are YAML's too.
pub(super) fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:,".contains(&byte))
        && !text.ends_with(':')
        && text != "null";
    if is_plain { text.to_owned() } else { json!(text).to_string() }
}
