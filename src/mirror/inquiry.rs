//! The questions of a worker that take reading both logs. They are rare and can be slow, so they are
//! answered away from its thread.

use anyhow::{Result, ensure};

use super::audit::Boundary;
use super::history::{HistoryQuestion, MirrorHistory};
use super::log::{Log, Logs};
use super::table::{TableQuestion, TableSurvey};
use super::topics::SourceTopic;
use crate::record::Position;
use crate::topology::WaitingProcessor;

pub(crate) struct Inquiry {
    pub topic: SourceTopic,
    pub partition: i32,
    /// An answer must cover the mirror up to here.
    pub mirror_end: Position,
    pub about: About,
}

pub(crate) enum About {
    History(HistoryQuestion),
    Table(TableQuestion),
}

/// There is one for each kind of [`About`].
pub(crate) enum InquiryAnswer {
    History(MirrorHistory),
    Table(TableSurvey),
}

impl Inquiry {
    pub fn needs_logs(&self) -> bool {
        !matches!(
            self.about,
            About::History(HistoryQuestion { wants_last_copy: false, witness: None, .. })
        )
    }

    /// Both logs end before their open transactions.
    pub fn answer<L: Log>(
        self,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
        promotion: Option<Boundary>,
    ) -> Result<InquiryAnswer> {
        let end = logs.mirror.bounds().end;
        ensure!(
            end >= self.mirror_end,
            "the mirror cannot be read past offset {end} yet, as behind an open transaction"
        );
        Ok(match self.about {
            About::History(question) => {
                InquiryAnswer::History(question.answer(&self.topic, logs, processor, promotion)?)
            }
            About::Table(question) => {
                InquiryAnswer::Table(question.answer(&self.topic, logs, processor, promotion)?)
            }
        })
    }
}
