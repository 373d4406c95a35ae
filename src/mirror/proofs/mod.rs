//! Says of each thing that a gate needs whether it holds, fails or is unknown.
//!
//! A gate passes on proof, not for lack of a known trouble. Stages, exit codes, gauges and the next
//! step are all views of one [`Assessment`].

mod keeps;
mod observed;
mod proof;
mod remedy;
mod rules;
mod start;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;
use strum::VariantArray;

pub(crate) use self::keeps::{replica_shortfall, shortfalls, span};
pub(crate) use self::observed::{
    Copying, Fleet, HiddenGroups, LastAudit, MirrorOutput, MirrorStart, Observed, OpenLetters,
    Promoted, Retirement, TombstoneDoubt, Unmoved,
};
use self::proof::Obstacle;
pub(crate) use self::proof::{Proof, ProofName};
pub(crate) use self::remedy::{AuditedBy, FindingContext, Invocation, Remedy};
pub(crate) use self::rules::{
    SHARE_GROUP_ADVICE, TOMBSTONES_IN_DOUBT, groups_are_known, keeps, scope, tombstones,
};
pub(crate) use self::start::first_lost;
use ProofName::{Audited, Copied, Keeps, Letters, Producers, Readers, Schemas, Scope};

/// The order in which an operator goes about them. A promotion audits too, so that comes last.
const ORDER_OF_STEPS: [ProofName; 8] =
    [Copied, Scope, Keeps, Letters, Readers, Producers, Audited, Schemas];

#[derive(Clone, Copy)]
pub(crate) enum Gate {
    CaughtUp,
    ReadersMoved,
    Promote,
    /// `verify --complete`
    Complete,
    /// That this one source may be deleted, whatever becomes of the others.
    Deletable,
    Retirable,
}

impl Gate {
    fn needs(self) -> &'static [ProofName] {
        match self {
            Self::CaughtUp => &[Copied],
            Self::ReadersMoved => &[Copied, Readers],
            Self::Promote => &[Copied, Keeps, Letters, Audited],
            Self::Complete => &[Copied, Keeps, Letters, Audited, Schemas, Scope],
            Self::Deletable => &[Copied, Keeps, Letters, Audited, Schemas, Readers, Producers],
            Self::Retirable => ProofName::VARIANTS,
        }
    }
}

/// The proofs of one topic.
#[derive(Clone)]
pub(crate) struct Assessment(BTreeMap<ProofName, Proof>);

/// A proof in JSON.
#[derive(Clone, Serialize)]
pub(crate) struct ProofText {
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Assessment {
    pub fn of(observed: &Observed) -> Self {
        let mut proofs = BTreeMap::new();
        for name in ProofName::VARIANTS.iter().copied() {
            proofs.insert(
                name,
                settle(rules::judge(name, observed), name, &observed.fleet.assumptions),
            );
        }
        Self(proofs)
    }

    /// For a source of which not even a mirror is to be seen.
    pub fn of_unseen(why: &str) -> Self {
        let unknown = Proof::Unknown(Obstacle { why: why.to_owned(), remedy: Remedy::Check });
        Self(ProofName::VARIANTS.iter().map(|name| (*name, unknown.clone())).collect())
    }

    pub fn get(&self, name: ProofName) -> &Proof {
        &self.0[&name]
    }

    pub fn passes(&self, gate: Gate) -> bool {
        self.obstacles(gate).next().is_none()
    }

    /// For a look at some of the partitions, which leaves the audit of the others to other looks.
    pub fn without_other_audits(mut self) -> Self {
        self.0.retain(|_, proof| {
            proof.obstacle().is_none_or(|obstacle| obstacle.remedy != Remedy::Audit)
        });
        for name in ProofName::VARIANTS {
            self.0.entry(*name).or_insert(Proof::Holds);
        }
        self
    }

    /// Whether a proof that the gate needs is known not to hold.
    pub fn fails(&self, gate: Gate) -> bool {
        gate.needs().iter().any(|name| self.get(*name).fails())
    }

    pub fn obstacles(&self, gate: Gate) -> impl Iterator<Item = (ProofName, &Obstacle)> {
        gate.needs().iter().filter_map(|name| Some((*name, self.get(*name).obstacle()?)))
    }

    /// What has gone wrong. Not to know how far a topic is mirrored counts as that.
    pub fn troubles(&self) -> impl Iterator<Item = (ProofName, &Obstacle)> {
        ORDER_OF_STEPS.into_iter().filter_map(|name| match self.get(name) {
            Proof::Trouble(obstacle) => Some((name, obstacle)),
            Proof::Unknown(obstacle) if name == Copied => Some((name, obstacle)),
            _ => None,
        })
    }

    /// The obstacle to go about first. `None` once the gate passes.
    pub fn next_step(&self, gate: Gate) -> Option<&Obstacle> {
        let mut names = ORDER_OF_STEPS.to_vec();
        names.retain(|name| gate.needs().contains(name));
        // The mirror must catch up first, and what has gone wrong comes before what is left to do.
        names.sort_by_key(|name| (*name != Copied, !matches!(self.get(*name), Proof::Trouble(_))));
        let first = names.into_iter().find_map(|name| self.get(name).obstacle())?;
        // A mirror's settings can be what halts it, and then `check` would only name them.
        if first.remedy == Remedy::Check
            && let Proof::Trouble(settings) = self.get(Keeps)
        {
            return Some(settings);
        }
        if first.remedy != Remedy::Promote {
            return Some(first);
        }
        // A promotion is refused for as long as its own gate lacks more than the audit that it makes.
        let mut lacking = self.obstacles(Gate::Promote).map(|(_, obstacle)| obstacle);
        lacking
            .find(|obstacle| !matches!(obstacle.remedy, Remedy::Audit | Remedy::Promote))
            .or(Some(first))
    }

    /// Why a gate does not pass, as one sentence.
    pub fn why_not(&self, gate: Gate) -> Option<String> {
        let mut whys: Vec<_> = self.obstacles(gate).map(|(_, obstacle)| &*obstacle.why).collect();
        whys.dedup();
        (!whys.is_empty()).then(|| crate::secret::scrub(&whys.join("; ")))
    }

    pub fn to_text(&self, invocation: &Invocation) -> BTreeMap<ProofName, ProofText> {
        let text = |proof: &Proof| ProofText {
            state: proof.state(),
            why: proof.obstacle().map(|obstacle| crate::secret::scrub(&obstacle.why)),
            remedy: proof.obstacle().map(|obstacle| obstacle.remedy.line(invocation)),
            note: if let Proof::HoldsByNote(note) = proof { Some(note.clone()) } else { None },
        };
        self.0.iter().map(|(name, proof)| (*name, text(proof))).collect()
    }
}

/// An operator's word settles a proof that is unknown, and never one that fails.
pub(crate) fn settle(
    proof: Proof,
    name: ProofName,
    assumptions: &BTreeMap<ProofName, String>,
) -> Proof {
    match (proof, assumptions.get(&name)) {
        (Proof::Unknown(_), Some(note)) => Proof::HoldsByNote(format!("assumed: {note}")),
        (proof, _) => proof,
    }
}
