//! Reads a record file, or another with one JSON object on each line.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::WrongCall;
use crate::record::file::{KcatLine, Line};

/// Room for the largest record that a broker takes, in Base64.
const MAX_LINE_BYTES: u64 = 160 << 20;
const HOW_TO_GET_ONE: &str =
    "`metamirror inspect --dump FILE` writes one, and so does `kcat -C -J` for text";

pub(super) struct RecordFile {
    path: PathBuf,
    input: BufReader<Box<dyn Read>>,
    line_number: u64,
}

impl RecordFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self, WrongCall> {
        let input = BufReader::new(match path.to_str() {
            Some("-") => Box::new(io::stdin()) as Box<dyn Read>,
            _ => Box::new(std::fs::File::open(path).map_err(|error| unreadable(path, error))?),
        });
        Ok(Self { path: path.to_owned(), input, line_number: 0 })
    }

    /// Whether the next `read` may have to wait for whoever feeds us.
    pub fn is_drained(&self) -> bool {
        self.input.buffer().trim_ascii().is_empty()
    }

    pub fn read(&mut self) -> Result<Option<Line>, WrongCall> {
        self.read_with(parse)
    }

    /// `parse` gives `None` for a line to pass over.
    pub fn read_with<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<Option<T>, String>,
    ) -> Result<Option<T>, WrongCall> {
        loop {
            let mut text = Vec::new();
            let read = (&mut self.input).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut text);
            if read.map_err(|error| unreadable(&self.path, error))? == 0 {
                return Ok(None);
            }
            self.line_number += 1;
            if let Some(line) = parse(&text).map_err(|why| self.wrong(why))? {
                return Ok(Some(line));
            }
        }
    }

    /// An error about the line that was read last.
    pub fn wrong(&self, why: impl std::fmt::Display) -> WrongCall {
        WrongCall(format!("{}:{}: {why}", self.path.display(), self.line_number))
    }
}

fn unreadable(path: &Path, error: io::Error) -> WrongCall {
    WrongCall(format!("cannot read {}: {error}", path.display()))
}

/// `None` for a blank line. `advice` is for a line that is not text.
fn text_of<'l>(line: &'l [u8], advice: &str) -> Result<Option<&'l str>, String> {
    if line.len() as u64 > MAX_LINE_BYTES {
        return Err("the line is longer than 160 MiB".into());
    }
    let text = std::str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    let text = text
        .ok_or_else(|| format!("not UTF-8 text; {advice}"))?
        .trim_start_matches('\u{feff}')
        .trim();
    if text.contains("}\r{") {
        return Err("lines end in CR alone; save the file with LF or CRLF".into());
    }
    Ok((!text.is_empty()).then_some(text))
}

/// `None` for a blank line. `form` says what the file should look like.
pub(super) fn parse_json_line<T: DeserializeOwned>(
    line: &[u8],
    what: &str,
    form: &str,
) -> Result<Option<T>, String> {
    let Some(text) = text_of(line, "save it as UTF-8")? else { return Ok(None) };
    if !text.starts_with('{') {
        return Err(format!("not a {what}: {form}"));
    }
    deserialize(text, what).map(Some)
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> Result<Option<Line>, String> {
    let advice = format!("a record file is UTF-8, with other bytes in Base64. {HOW_TO_GET_ONE}");
    let Some(text) = text_of(line, &advice)? else { return Ok(None) };
    let is_record_file = || {
        format!(
            "not a record: a record file has one JSON object on each line, with `topic` and `value`. {HOW_TO_GET_ONE}"
        )
    };
    if !text.starts_with('{') {
        return Err(is_record_file());
    }
    let members: BTreeMap<String, IgnoredAny> = deserialize(text, "record")?;
    if !members.contains_key("topic") {
        return Err(is_record_file());
    }
    if members.contains_key("payload") && !members.contains_key("value") {
        let line = deserialize::<KcatLine>(text, "record").map_err(|why| {
            why + "; run kcat without `-s` and `-r`, or use `metamirror inspect --dump FILE`"
        })?;
        return Ok(Some(line.try_into()?));
    }
    deserialize(text, "record").map(Some)
}

fn deserialize<T: DeserializeOwned>(text: &str, what: &str) -> Result<T, String> {
    let describe = |field: String, error: serde_json::Error| {
        if error.is_eof() {
            return format!(
                "not a {what}: the line ends inside the object, and a {what} file has one on each line"
            );
        }
        let field = if error.is_data() && field != "." {
            format!("`{}`: ", field.escape_debug())
        } else {
            String::new()
        };
        format!(
            "not a {what}: {field}{}",
            error.to_string().replace(" at line 1 column", " at column")
        )
    };
    let mut json = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| describe(error.path().to_string(), error.into_inner()))?;
    json.end().map_err(|error| describe(String::new(), error))?;
    Ok(value)
}
