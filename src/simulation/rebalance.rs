//! A worker as a member of its group.

use std::time::Duration;

use super::group::{Group, Move};
use super::worker::Worker;
use crate::engine::Input;

impl Worker {
    /// Joins if need be, and takes or gives up a partition if that is the group's next move.
    pub fn heartbeat(&mut self, number: usize, group: &mut Group, now: Duration) {
        if self.member_id.take_if(|id| !group.members.contains_key(id)).is_some() {
            let lost = std::mem::take(&mut self.owned);
            self.inputs.extend([Input::Membership(None), Input::Lost(lost)]);
        }
        let new_id = || format!("{number}@{}", now.as_millis());
        let id = self.member_id.get_or_insert_with(new_id).clone();
        group.members.entry(id.clone()).or_default();
        let own_move = match group.next_move(&self.subscription) {
            Some(Move::Assign(member, partition)) if member == id => {
                group.members.entry(member).or_default().push(partition.clone());
                self.owned.push(partition.clone());
                Some(Input::Assigned(vec![partition]))
            }
            Some(Move::Revoke(member, partition)) if member == id => {
                self.revoking = Some(partition.clone());
                Some(Input::Revoked(vec![partition]))
            }
            _ => None,
        };
        group.generation += i32::from(own_move.is_some());
        self.inputs.push_back(Input::Membership(Some(group.membership(&id))));
        self.inputs.extend(own_move);
    }

    /// Hands the partition that is being revoked back to the group.
    pub fn release(&mut self, group: &mut Group) {
        let Some(revoked) = self.revoking.take() else { return };
        self.owned.retain(|partition| *partition != revoked);
        if let Some(owned) = self.member_id.as_ref().and_then(|id| group.members.get_mut(id)) {
            owned.retain(|partition| *partition != revoked);
        }
    }
}
