//! Finds and reads the small text files that settings name.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 64 << 20;

/// Where a path leads that stands in a file of `folder`. Many programs start from the working
/// directory instead, so a file that lies only there is an error which says so.
pub(crate) fn locate(folder: &Path, path: impl AsRef<Path>) -> Result<PathBuf, String> {
    let (path, located) = (path.as_ref(), folder.join(&path));
    if !located.exists() && path.exists() {
        return Err(format!(
            "{} does not exist. The working directory has `{}`, but a path is relative to the file that holds it; move it there, or give its whole path",
            located.display(),
            path.display()
        ));
    }
    Ok(located)
}

/// Reads a UTF-8 file and drops its byte-order mark. An error names the file.
pub(crate) fn read(path: &Path) -> Result<String, String> {
    let failed = |why: &dyn Display| format!("cannot read {}: {why}", path.display());
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| failed(&error))?;
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| failed(&error))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(failed(&"it is larger than 64 MiB"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| failed(&"it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// For a file that holds one value, such as a password. The line break at its end is no part of it.
pub(crate) fn read_value(path: &Path) -> Result<String, String> {
    Ok(read(path)?.trim_end_matches(['\r', '\n']).to_owned())
}
