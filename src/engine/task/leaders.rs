//! What a task needs to know about its partitions: who leads them, and where the source ends.

use std::sync::Arc;
use std::time::Duration;

use super::Task;
use super::parts::partitions::TopicRole;
use super::parts::table::Table;
use crate::engine::clock::Clock;
use crate::engine::context::Context;
use crate::engine::io::{ClusterSide, Endpoint, Lane, RequestId};
use crate::protocol::{Answers, ClusterMetadata, KafkaError, answer_for};
use crate::record::{Partition, Position};

/// How old a source's end may be before it is asked for.
const END_REFRESH: Duration = Duration::from_secs(1);
/// A fetch tells the end when it brings records. Its silence is not taken for proof that there are none.
const END_REFRESH_WHILE_FETCHING: Duration = Duration::from_secs(2);

pub struct WantedEnd {
    role: TopicRole,
    pub endpoint: Endpoint,
    pub partition: Partition,
    pub leader_epoch: Option<i32>,
}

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

    /// The source's, unless it is known, and that of a compacted mirror which no write tells about.
    pub fn wanted_ends(&self, clock: &Clock) -> Vec<WantedEnd> {
        let pipe = self.state.pipe();
        let is_fetching = pipe.is_some_and(|pipe| pipe.intake.is_asked());
        let lifetime = if is_fetching { END_REFRESH_WHILE_FETCHING } else { END_REFRESH };
        let is_fresh =
            self.end.last_seen().is_some_and(|(_, at)| clock.since(at.elapsed) < lifetime);
        let is_table_idle = pipe.is_some_and(|pipe| {
            pipe.outflow.is_empty() && pipe.table.as_ref().is_some_and(Table::wants_end)
        });
        let mut wanted = Vec::new();
        for (role, is_wanted) in [
            (TopicRole::Source, !is_fresh && !self.end.is_asked()),
            (TopicRole::Mirror, is_table_idle),
        ] {
            if let Some(known) = self.leaders.get(role).filter(|_| is_wanted)
                && let Some((endpoint, leader)) = known.endpoint(Lane::Control).zip(known.leader())
            {
                wanted.push(WantedEnd {
                    role,
                    endpoint,
                    partition: known.partition().clone(),
                    leader_epoch: leader.epoch,
                });
            }
        }
        wanted
    }

    pub fn note_end_asked(&mut self, id: RequestId, wanted: &WantedEnd) {
        match self.state.pipe_mut().and_then(|pipe| pipe.table.as_mut()) {
            Some(table) if wanted.role == TopicRole::Mirror => table.ask_end(id),
            _ => self.end.ask(id),
        }
    }

    /// Passes over a request that was not its own.
    pub fn on_end(
        &mut self,
        clock: &Clock,
        id: RequestId,
        answers: &Result<Answers<Option<Position>>, KafkaError>,
    ) {
        if let Some(table) = self.state.pipe_mut().and_then(|pipe| pipe.table.as_mut())
            && table.take_end_request(id)
            && let Some(mirror) = self.leaders.get_mut(TopicRole::Mirror)
        {
            match answer_for(answers, mirror.partition()) {
                Ok(Some(end)) => table.see_end(end),
                _ => mirror.forget_leader(),
            }
        }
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
