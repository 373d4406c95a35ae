//! The topology that the workers run. Its reader and its filter go by each record's kind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::bugs::Bug;
use super::ledger::Kind;
use super::scenario::{DEAD_LETTERS, FIRST_SOURCE, SECOND_SOURCE};
use crate::reader::{MessageContentReader, Reading, Topic};
use crate::record::{Defect, Reason, Record};
use crate::topology::Topology;

#[derive(Clone)]
struct Reader {
    is_registry_down: Arc<AtomicBool>,
    bug: Option<Bug>,
}

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        match Kind::of(record) {
            Kind::Broken => Err(Defect::new(Reason::MalformedEnvelope, "as planned")),
            Kind::NeedsSchema if self.is_registry_down.load(Ordering::Relaxed) => {
                if self.bug == Some(Bug::SetsGoodRecordAside) {
                    return Err(Defect::new(Reason::UnknownSchema, "the registry is down"));
                }
                Ok(Reading::NotReady)
            }
            _ => Ok(Reading::NotMine),
        }
    }
}

pub fn build(is_registry_down: &Arc<AtomicBool>, bug: Option<Bug>) -> Topology {
    let reader = Reader { is_registry_down: Arc::clone(is_registry_down), bug };
    let keeps_all = bug == Some(Bug::MirrorsFilteredRecord);
    let mut builder = Topology::builder();
    builder
        .stream([FIRST_SOURCE, SECOND_SOURCE])
        .read_with(move |_: &Topic| reader.clone())
        .filter(move |message| keeps_all || Kind::of(message.source()) != Kind::Filtered)
        .dead_letters(DEAD_LETTERS);
    builder.build().unwrap()
}
