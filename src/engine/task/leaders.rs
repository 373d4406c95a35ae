//! What a task needs to know about its partitions: who leads them, and where the source ends.

use std::sync::Arc;
use std::time::Duration;

use super::Task;
use super::parts::partitions::TopicRole;
use crate::engine::clock::Clock;
use crate::engine::context::Context;
use crate::engine::io::{ClusterSide, Endpoint, Lane, RequestId};
use crate::protocol::{Answers, ClusterMetadata, KafkaError, answer_for};
use crate::record::Position;

/// How old a source's end may be before it is asked for.
pub const END_REFRESH: Duration = Duration::from_secs(1);
/// A fetch that the broker holds tells the end when it is answered.
const END_REFRESH_WHILE_FETCHING: Duration = Duration::from_secs(2);

impl Task {
    /// The topics on one cluster whose leader it lacks or doubts.
    pub fn topics_needing_metadata(&self, side: ClusterSide) -> impl Iterator<Item = &Arc<str>> {
        let partitions = TopicRole::on(side).filter_map(|role| self.leaders.get(role));
        partitions.filter(|known| known.needs_metadata()).map(|known| &known.partition().topic)
    }

    pub fn on_metadata(
        &mut self,
        context: &mut Context,
        side: ClusterSide,
        metadata: &ClusterMetadata,
    ) {
        for role in TopicRole::on(side) {
            if let Some(known) = self.leaders.get_mut(role)
                && let Some(Ok(info)) = metadata.topics.get(&known.partition().topic)
            {
                known.learn(context, info);
            }
        }
    }

    /// Has the leaders checked that are reached through a connection that has gone quiet.
    pub fn doubt_leaders(&mut self, slow: Endpoint) {
        for role in TopicRole::ALL {
            if let Some(known) = self.leaders.get_mut(role) {
                known.doubt(slow);
            }
        }
    }

    /// Whom to ask for the source's end, and that leader's epoch, unless the end is known.
    pub fn wanted_end(&self, clock: &Clock) -> Option<(Endpoint, Option<i32>)> {
        let is_fetching = self.state.pipe().is_some_and(|pipe| pipe.intake.is_asked());
        let lifetime = if is_fetching { END_REFRESH_WHILE_FETCHING } else { END_REFRESH };
        let is_fresh =
            self.end.last_seen().is_some_and(|(_, at)| clock.since(at.elapsed) < lifetime);
        let known =
            self.leaders.get(TopicRole::Source).filter(|_| !is_fresh && !self.end.is_asked())?;
        Some((known.endpoint(Lane::Control)?, known.leader()?.epoch))
    }

    pub fn note_end_asked(&mut self, id: RequestId) {
        self.end.ask(id);
    }

    /// Passes over a request that was not its own.
    pub fn on_end(
        &mut self,
        clock: &Clock,
        id: RequestId,
        answers: &Result<Answers<Option<Position>>, KafkaError>,
    ) {
        if !self.end.take_request(id) {
            return;
        }
        match answer_for(answers, &self.partition) {
            Ok(Some(end)) => self.end.see(clock, end),
            _ => {
                self.end.forget();
                self.leaders.forget_leader(TopicRole::Source);
            }
        }
    }
}
