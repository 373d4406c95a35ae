//! A cluster's brokers and properties, from the topology and from a Java client's file.

use std::collections::BTreeMap;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::error::Result;
use super::file;
use super::tree::Node;
use crate::kafka::{ClusterSettings, check_property, is_about_security, java, path_in};
use crate::{secret, text_file};

type Properties = BTreeMap<String, String>;

/// Each lists the ways to give one thing. Where the topology uses one, none is taken from the file.
const ALTERNATIVES: [&[&str]; 2] = [
    &["ssl.ca.location", "ssl.ca.pem", "ssl.truststore.location"],
    &[
        "ssl.certificate.location",
        "ssl.certificate.pem",
        "ssl.key.location",
        "ssl.key.pem",
        "ssl.keystore.location",
    ],
];
const QUOTES: [char; 7] = ['"', '\'', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}', '\u{201e}'];

pub(super) fn cluster(file: &file::Cluster, node: &Node, folder: &Path) -> Result<ClusterSettings> {
    let own = file.properties.clone().unwrap_or_default();
    let in_file = |why| node.near("properties_file").error(why);
    let path = file.properties_file.as_ref().map(|path| text_file::locate(folder, path));
    let path = path.transpose().map_err(in_file)?;
    let mut from_file =
        path.as_deref().map(read_properties).transpose().map_err(in_file)?.unwrap_or_default();
    for (key, value) in own.iter().chain(&from_file) {
        remember_if_secret(key, value);
    }
    let listed = from_file.remove("bootstrap.servers");
    let brokers = match (&file.brokers, listed) {
        (Some(brokers), _) => brokers.join(","),
        (None, Some(listed)) => listed,
        (None, None) => return Err(node.error("the key `brokers` is missing")),
    };
    let brokers = checked_brokers(&brokers).map_err(|why| node.near("brokers").error(why))?;

    let mut settings = ClusterSettings { brokers, ..ClusterSettings::default() };
    let other = |key: &str| own.get(key).or(from_file.get(key)).map(String::as_str);
    for (key, value) in &own {
        let node = node.near("properties").near(key);
        for (name, value) in translate(key, value, other).map_err(|why| node.error(why))? {
            if name != *key && own.contains_key(&name) {
                continue;
            }
            let is_path = path_in(&name, &value).is_some();
            if let Some(path) = node.file().filter(|_| name == *key && !is_path) {
                settings.property_files.insert(name.clone(), path.to_owned());
            }
            let value = located(&name, value, folder).map_err(|why| node.error(why))?;
            settings.properties.insert(name, value);
        }
    }

    let (Some(path), own_settings) = (&path, settings.clone()) else { return Ok(settings) };
    let is_given = |name: &str| {
        let ways = ALTERNATIVES.iter().find(|ways| ways.contains(&name));
        own.contains_key(name)
            || own_settings.has(name)
            || ways.is_some_and(|ways| ways.iter().any(|way| own_settings.has(way)))
    };
    let file_folder = path.parent().unwrap_or(folder);
    for (key, value) in from_file.iter().filter(|(key, _)| !is_given(key)) {
        let translated = match translate(key, value, other) {
            Ok(_) if key == "group.instance.id" => {
                Err("it names one member of another group".into())
            }
            translated => translated,
        };
        match translated {
            Ok(translated) => {
                for (name, value) in translated.into_iter().filter(|(name, _)| !is_given(name)) {
                    let value = located(&name, value, file_folder)
                        .map_err(|why| in_file(format!("{}: `{key}`: {why}", path.display())))?;
                    settings.properties.insert(name, value);
                }
            }
            Err(why) if is_about_security(key) => {
                return Err(in_file(format!("{}: {why}", path.display())));
            }
            Err(why) => {
                if let Some(plain) =
                    security_property_in(key).filter(|plain| other(plain).is_none())
                {
                    return Err(in_file(format!("{}: write `{key}` as `{plain}`", path.display())));
                }
                if !value.is_empty() {
                    settings.passed_over.insert(key.clone(), why);
                }
            }
        }
    }
    Ok(settings)
}

fn read_properties(path: &Path) -> Result<Properties, String> {
    let text = text_file::read(path)?;
    let mut properties = Properties::new();
    // No error quotes the file: a line that is out of place is often part of a secret.
    let at = |line: usize, why: &str| format!("{}:{line}: {why}", path.display());
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line =
            line.map_err(|error| at(error.line_number().unwrap_or(0), "not a Java property"))?;
        let number = line.line_number();
        let LineContent::KVPair(key, value) = line.consume_content() else { continue };
        // A name with such a character would be passed over, and a security setting with it.
        if key.starts_with(QUOTES) || key == "export" || !key.is_ascii() {
            return Err(at(number, "write `name=value`, with plain spaces and no quotes"));
        }
        if value.is_empty() && !key.contains('.') {
            let why = "expected `name=value`; to go on with a value, end the line before in `\\`";
            return Err(at(number, why));
        }
        // Kafka trims every value, a password too.
        properties.insert(key, value.trim().to_owned());
    }
    java::resolve_providers(properties).map_err(|why| format!("{}: {why}", path.display()))
}

/// The security property that a key stands for if it has capitals, or the prefix of one kind of client.
fn security_property_in(key: &str) -> Option<String> {
    let key = key.to_lowercase();
    let mut prefixes = ["consumer.", "producer.", "admin."].into_iter();
    let plain = prefixes.find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(&key);
    is_about_security(plain).then(|| plain.to_owned())
}

fn translate<'a>(
    key: &str,
    value: &str,
    other: impl Fn(&str) -> Option<&'a str>,
) -> Result<java::Properties, String> {
    // librdkafka drops blanks around a word, and our own client must read the same word.
    let value = if secret::is_secret_key(key) { value } else { value.trim() };
    let translated = java::translate(key, value, other)?;
    for (name, value) in &translated {
        remember_if_secret(name, value);
        check_property(name, value)?;
    }
    Ok(translated)
}

fn remember_if_secret(key: &str, value: &str) {
    if secret::is_secret_key(key) {
        secret::remember(value);
    }
    secret::secrets_in_urls(value).into_iter().for_each(secret::remember);
}

/// Makes a property's path relative to `folder`, which has the file that holds the property.
fn located(key: &str, value: String, folder: &Path) -> Result<String, String> {
    let Some((scheme, path)) = path_in(key, &value) else { return Ok(value) };
    Ok(format!("{scheme}{}", text_file::locate(folder, path)?.display()))
}

fn checked_brokers(text: &str) -> Result<String, &'static str> {
    let brokers: Vec<_> =
        text.split(',').map(str::trim).filter(|broker| !broker.is_empty()).collect();
    let is_foreign = |c: char| c.is_whitespace() || c.is_control() || c == ';';
    if text.contains('$') {
        Err("an address holds `$`; write a variable as `${VAR}`")
    } else if text.contains(QUOTES) {
        Err(
            "an address holds a quotation mark; remove it, since only straight quotes around the whole value are YAML's",
        )
    } else if brokers.is_empty() || brokers.iter().any(|broker| broker.contains(is_foreign)) {
        Err("expected `host:port`, as a list or separated by commas")
    } else {
        Ok(brokers.join(","))
    }
}
