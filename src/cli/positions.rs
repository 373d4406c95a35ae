//! `metamirror offsets --positions`

use std::path::Path;

use super::output::{self, Bar, foreign_text};
use super::record_file::{RecordFile, parse_json_line};
use super::{Verdict, WrongCall};
use crate::log;
use crate::migrate::Migration;
use crate::migrate::offsets::MoveOptions;
use crate::migrate::offsets::positions::{self, KeptPosition};

const FORM: &str = r#"a positions file has one JSON object on each line, such as {"topic": "shop.orders", "partition": 3, "offset": 17}"#;

/// It prints all lines or none, so that a script cannot move half of a job.
pub(super) fn execute(
    migration: &Migration,
    options: &MoveOptions,
    path: &Path,
) -> anyhow::Result<Verdict> {
    let (mut file, mut kept) = (RecordFile::open(path)?, Vec::new());
    while let Some(position) =
        file.read_with(|text| parse_json_line::<KeptPosition>(text, "position", FORM))?
    {
        if let Some(why) = positions::why_wrong(migration, options, &position) {
            return Err(file.wrong(why).into());
        }
        kept.push(position);
    }
    if kept.is_empty() {
        return Err(WrongCall(format!("{} has no position; {FORM}", path.display())).into());
    }
    let translation = Bar::during("partitions", |progress| {
        positions::translate(migration, options, &kept, progress)
    })?;
    for why in &translation.refusals {
        log::error!("refused, with the file's reader taken as a group: {}", foreign_text(why));
    }
    if !translation.refusals.is_empty() {
        return Ok(Verdict::Findings);
    }
    if !translation.without_position.is_empty() {
        log::warn!(
            "the file has no position on {}. If its reader needs those, start it at their beginning",
            translation.without_position.join(", ")
        );
    }
    for position in &translation.positions {
        output::line(serde_json::to_string(position)?)?;
    }
    Ok(Verdict::Clean)
}
