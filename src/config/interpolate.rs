//! `${VAR}`, `${VAR:-default}` and `${file:PATH}`. They are filled in after the YAML is parsed, so a
//! value can hold any character, and a comment can mention a variable that is not set.

use std::path::{Path, PathBuf};

use super::error::{Error, Result};
use crate::text_file;

pub(super) fn interpolate(mut text: &str, folder: &Path) -> Result<String> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        filled.push_str(before);
        if before.ends_with('$') {
            filled.push('{');
            text = rest;
            continue;
        }
        // The text is not quoted in these errors: it may be a password.
        let end = closing_brace(rest)
            .ok_or_else(|| Error::new("a `${` is not closed; write `$${` for a plain `${`"))?;
        filled.push_str(&value_of(&rest[..end], folder)?);
        text = &rest[end + 1..];
    }
    Ok(filled + text)
}

/// Counts braces, so that a default can be `{topic}.mirror` or another variable.
fn closing_brace(text: &str) -> Option<usize> {
    const MAX_NESTING: usize = 8;
    let mut open = 1;
    for (at, brace) in text.match_indices(['{', '}']) {
        open = if brace == "{" { open + 1 } else { open - 1 };
        if open == 0 || open > MAX_NESTING {
            return (open == 0).then_some(at);
        }
    }
    None
}

/// The file that a text names, if the text is `${file:PATH}` and nothing else.
pub(super) fn sole_file(text: &str, folder: &Path) -> Option<PathBuf> {
    let rest = text.strip_prefix("${")?;
    let end = closing_brace(rest).filter(|end| end + 1 == rest.len())?;
    named_file(&rest[..end], folder)?.ok()
}

fn named_file(expression: &str, folder: &Path) -> Option<Result<PathBuf>> {
    let path = expression.strip_prefix("file:").filter(|path| !path.starts_with('-'))?;
    Some(
        interpolate(path, folder)
            .and_then(|path| text_file::locate(folder, path).map_err(Error::new)),
    )
}

fn value_of(expression: &str, folder: &Path) -> Result<String> {
    if let Some(path) = named_file(expression, folder) {
        return text_file::read_value(&path?).map_err(Error::new);
    }
    let (name, default) = expression
        .split_once(":-")
        .map_or((expression, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(Error::new(
            "expected `${VAR}`, `${VAR:-default}` or `${file:PATH}`; write `$${` for a plain `${`",
        ));
    }
    match (std::env::var_os(name), default) {
        (value, Some(default)) if value.as_ref().is_none_or(|value| value.is_empty()) => {
            interpolate(default, folder)
        }
        (Some(value), _) => value
            .into_string()
            .map_err(|_| Error::new(format_args!("the variable `{name}` is not UTF-8"))),
        (None, _) => Err(Error::new(format_args!(
            "the variable `{name}` is not set; set it, or write `${{{name}:-default}}`"
        ))),
    }
}
