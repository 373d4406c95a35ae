//! Runs sampled records through the stream that is proposed for their topic.

use anyhow::Result;

use super::fit::Candidate;
use super::survey::{Example, Failing, Shown, Survey};
use crate::batch::Codec;
use crate::mirror::{Decoders, RecentIds};
use crate::record::{Reason, Record};
use crate::schema::Schemas;
use crate::topology::{Facts, IdSource, Outcome, Route, WaitingProcessor};

pub(super) struct Trial<'a> {
    route: Route,
    processor: WaitingProcessor<'a>,
    survey: Survey,
    recent_ids: RecentIds,
    /// A record has shown a sign of metadata, even a broken one.
    has_metadata: bool,
    /// A source record and its mirror record.
    example: Option<(Record<'static>, Record<'static>, Facts)>,
}

impl<'a> Trial<'a> {
    /// The survey's content type and subject are known.
    pub fn new(schemas: &'a Schemas, mut survey: Survey, readers: &[Candidate]) -> Result<Self> {
        let route = survey.route(readers.iter().map(|candidate| &candidate.reader))?;
        survey.readers = readers.iter().map(|candidate| candidate.entry.clone()).collect();
        let processor = WaitingProcessor::new(&route, schemas);
        Ok(Self {
            route,
            processor,
            survey,
            recent_ids: RecentIds::default(),
            has_metadata: !readers.is_empty(),
            example: None,
        })
    }

    pub fn has_metadata(&self) -> bool {
        self.has_metadata
    }

    pub fn count_codec(&mut self, codec: Codec) {
        *self.survey.codecs.entry(codec.into_str()).or_default() += 1;
    }

    /// Returns false if the record would be a dead letter.
    pub fn add(&mut self, record: &Record<'static>) -> Result<bool> {
        let survey = &mut self.survey;
        survey.sampled += 1;
        self.processor.process(record, |outcome| match outcome {
            Outcome::Mirror(mirrored, facts) => {
                self.has_metadata |=
                    facts.id_source != IdSource::Neither || facts.header_form.is_some();
                survey.count(record, &mirrored, &facts);
                let id = self.route.id_of(&mirrored);
                survey.repeated_ids +=
                    u64::from(id.is_some_and(|id| self.recent_ids.is_repeated(id)));
                // One with metadata in its body shows the most.
                let is_better = |(.., shown): &(_, _, Facts)| {
                    shown.body_form.is_none() && facts.body_form.is_some()
                };
                if self.example.as_ref().is_none_or(is_better) {
                    self.example = Some((record.clone(), mirrored.into_owned(), facts));
                }
                true
            }
            Outcome::DeadLetter(defect) => {
                self.has_metadata |=
                    matches!(defect.reason(), Reason::MalformedEnvelope | Reason::BadMetadata);
                let Record { partition, offset, .. } = *record;
                let first =
                    || Failing { count: 0, message: defect.message().into(), partition, offset };
                survey.dead_letters.entry(defect.reason().as_str()).or_insert_with(first).count +=
                    1;
                false
            }
            Outcome::Filtered(_) => true,
        })
    }

    pub fn finish(mut self) -> Survey {
        let known = self.processor.topic().schemas.known();
        self.survey.example = self.example.map(|(before, after, facts)| {
            let show = |record: Record<'static>| {
                let decode = |(schema, value)| Decoders::default().decode(&known, schema, value);
                let decoded = facts.schema.zip(record.value.as_deref()).map(decode);
                Shown { decoded: decoded.into_iter().flatten().next(), record }
            };
            Example { before: show(before), after: show(after) }
        });
        self.survey
    }
}
