//! Answers a worker's inquiries from the clusters, one at a time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::clock::Instant;
use crate::job::{Clusters, Job};
use crate::kafka::KafkaLog;
use crate::mirror::{About, Boundary, Inquiry, InquiryAnswer, Logs, MirrorHistory, is_same_topic};
use crate::protocol::KafkaError;
use crate::record::Position;
use crate::state::StateTopic;
use crate::topology::WaitingProcessor;

/// Other partitions wait meanwhile, and this one asks again.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The partitions of one assignment share a look at the state topic.
const DECISIONS_LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct Inquirer {
    job: Arc<Job>,
    logs: Logs<KafkaLog>,
    state_topic: StateTopic,
    refreshed_at: Option<Instant>,
}

impl Inquirer {
    pub fn new(job: &Arc<Job>, clusters: &Clusters) -> Self {
        let log = |cluster| KafkaLog::for_sources(cluster).with_timeout(READ_TIMEOUT);
        Self {
            job: Arc::clone(job),
            logs: Logs::new(log(&clusters.source), log(&clusters.target)),
            state_topic: StateTopic::new(job, &clusters.target),
            refreshed_at: None,
        }
    }

    pub fn answer(&mut self, inquiry: Inquiry) -> Result<InquiryAnswer, KafkaError> {
        self.try_answer(inquiry).map_err(|error| match error.downcast::<KafkaError>() {
            Ok(error) => error,
            Err(error) => KafkaError::not_yet(format_args!("{error:#}")),
        })
    }

    fn try_answer(&mut self, inquiry: Inquiry) -> Result<InquiryAnswer> {
        let promotion = self.promotion(&inquiry)?;
        if inquiry.needs_logs() {
            self.logs.turn_to(&inquiry.topic, inquiry.partition)?;
        }
        let mut processor = WaitingProcessor::new(&inquiry.topic.route, &self.job.schemas);
        let would_mix_ids = match (&inquiry.about, self.job.schemas.target()) {
            (About::History(question), Some(target)) if question.wants_ids => {
                !target.keeps_ids(&inquiry.topic.route.subjects())?
            }
            _ => false,
        };
        let had_earlier_source = self.state_topic.decisions().knows_earlier_source(&inquiry.topic);
        Ok(match inquiry.answer(&mut self.logs, &mut processor, promotion)? {
            InquiryAnswer::History(history) => InquiryAnswer::History(MirrorHistory {
                would_mix_ids,
                had_earlier_source,
                ..history
            }),
            survey => survey,
        })
    }

    /// There is none without the ACL to read the state topic.
    fn promotion(
        &mut self,
        Inquiry { topic, partition, .. }: &Inquiry,
    ) -> Result<Option<Boundary>> {
        if self.refreshed_at.is_none_or(|at| at.elapsed() > DECISIONS_LIFETIME) {
            self.state_topic.refresh()?;
            self.refreshed_at = Some(Instant::now());
        }
        let Some(promotion) = self.state_topic.decisions().promotion(topic) else {
            return Ok(None);
        };
        let mut boundary = promotion.boundary(*partition);
        if !is_same_topic(promotion.source_id.as_deref(), topic.source.id()) {
            boundary = Boundary { source: Position::default(), mirror: Position::default() };
        }
        Ok(Some(boundary))
    }
}
