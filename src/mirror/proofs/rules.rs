//! The rule of each proof.

use std::fmt::Display;

use super::keeps::{Shortfall, replica_shortfall, shortfalls};
use super::observed::{
    Copying, Fleet, HiddenGroups, LastAudit, MirrorOutput, MirrorStart, Observed, Retirement,
    TombstoneDoubt, Unmoved,
};
use super::proof::{Proof, ProofName};
use super::remedy::{FindingContext, Remedy};
use crate::mirror::audit::Kind;
use crate::mirror::topics::{Source, SourceTopic};

/// How many topics or groups a sentence names.
const MAX_NAMED: usize = 5;

pub(super) fn judge(name: ProofName, observed: &Observed) -> Proof {
    let Some(copying) = &observed.copying else { return without_source(name, observed) };
    match name {
        ProofName::Scope => scope(observed.fleet),
        // The mirror then ends in a part of its new copy, so no stage may pass.
        ProofName::Copied if matches!(observed.output, MirrorOutput::Rebuilding) => {
            audited(observed)
        }
        ProofName::Copied => match copied(copying, observed.fleet) {
            Proof::Holds => {
                with_audits_remedy(tombstones(observed.tombstone_doubt), Kind::Stale, observed)
            }
            not_yet => not_yet,
        },
        ProofName::Keeps => with_audits_remedy(
            keeps(observed.topic, observed.fleet.target_brokers, &observed.mirror_start),
            Kind::Lost,
            observed,
        ),
        ProofName::Letters => letters(observed),
        ProofName::Audited => audited(observed),
        ProofName::Schemas => schemas(observed),
        ProofName::Readers => readers(observed),
        ProofName::Producers => producers(observed),
    }
}

/// What a source held cannot be found out once it is gone, so only an earlier look can speak for it.
fn without_source(name: ProofName, observed: &Observed) -> Proof {
    if name == ProofName::Audited
        && let Some(trouble) = findings(observed)
    {
        return trouble;
    }
    let record = observed.promotion.map_or(Retirement::NotRecorded, |promoted| promoted.record);
    let has_scope = observed.promotion.is_some_and(|promoted| promoted.has_scope);
    match (name, record, &observed.topic.source) {
        (ProofName::Letters, Retirement::NotRecorded, _) => letters(observed),
        (ProofName::Letters, ..) if observed.letters.is_some_and(|open| open.count > 0) => letters(observed),
        (ProofName::Schemas, ..) if !observed.topic.route.translates_ids() => Proof::Holds,
        (ProofName::Scope, _, Source::Deleted) => scope(observed.fleet),
        (_, Retirement::Recorded, _) if name != ProofName::Scope || has_scope => {
            Proof::HoldsByNote("it held when the source was last seen".into())
        }
        // A cluster that does not answer may be back in a minute, with readers and producers.
        (_, Retirement::Predates, Source::Deleted) => Proof::HoldsByNote(
            "metamirror 0.1.0 promoted it, which did not record whether its source could be deleted".into(),
        ),
        (_, _, Source::Deleted) => Proof::unknown(
            name,
            "the source topic does not exist, and was never seen to be retirable, so what it held is not known",
            "Take it out of the topology",
        ),
        _ => Proof::unknown(name, "the source cluster does not answer", "Bring that cluster back"),
    }
}

pub(crate) fn scope(fleet: &Fleet) -> Proof {
    if !fleet.left_out.is_empty() {
        let why = format!(
            "a pattern leaves out {}, as the output of a metamirror",
            named(&fleet.left_out)
        );
        let remedy =
            "List each under `from` to mirror it, or under `exclude` to leave it out for good";
        return Proof::pending(why, Remedy::Decide(remedy.into()));
    }
    if !fleet.blind_patterns.is_empty() {
        let why = format!(
            "{} could match topics that may not be described",
            named(&fleet.blind_patterns)
        );
        return Proof::unknown(
            ProofName::Scope,
            why,
            "Grant Describe on the prefix of those topics",
        );
    }
    Proof::Holds
}

fn copied(copying: &Copying, fleet: &Fleet) -> Proof {
    match copying {
        Copying::CaughtUp => Proof::Holds,
        Copying::NoLeader => {
            Proof::trouble("a partition of the source has no leader", Remedy::Check)
        }
        Copying::Unwritable(problem, true) if fleet.is_running == Some(false) => {
            Proof::trouble(problem, Remedy::Run)
        }
        Copying::Unwritable(problem, _) => Proof::trouble(problem, Remedy::Check),
        Copying::Broken(partition, broken) if broken.is_accepted() => {
            Proof::trouble(format!("{partition}: {broken}"), Remedy::Run)
        }
        Copying::Broken(partition, broken) => {
            Proof::trouble(format!("{partition}: {broken}"), Remedy::for_break(broken.token()))
        }
        Copying::AwaitsPredecessor(why) => Proof::pending(
            why,
            Remedy::Decide("Stop the producers of the old source, and run `promote` with the topology that `after` names".into()),
        ),
        Copying::NotStarted => {
            if fleet.is_running == Some(true) {
                Proof::pending(
                    "the topology has no offset for it yet; if that lasts, the log of `run` says why",
                    Remedy::Wait,
                )
            } else {
                Proof::pending("the topology has no offset for it", Remedy::Run)
            }
        }
        Copying::Behind { .. } if fleet.is_running == Some(false) => {
            Proof::trouble("no replica is running", Remedy::Run)
        }
        Copying::Behind { stuck: Some((partition, seconds)), .. } => Proof::trouble(
            format!(
                "{partition} has not moved for {seconds} s; the log or the status page of `run` says why"
            ),
            Remedy::Check,
        ),
        Copying::Behind { lag, .. } => {
            Proof::pending(format!("{lag} record(s) are pending"), Remedy::Wait)
        }
    }
}

pub(crate) const TOMBSTONES_IN_DOUBT: &str = "the source was not read for longer than its delete.retention.ms and has been compacted, so a key that it has deleted may live on in the mirror";

pub(crate) fn tombstones(doubt: Option<TombstoneDoubt>) -> Proof {
    match doubt {
        None => Proof::Holds,
        Some(TombstoneDoubt::Unaudited) => Proof::trouble(TOMBSTONES_IN_DOUBT, Remedy::Audit),
        Some(TombstoneDoubt::KeysAreStale) => Proof::trouble(
            "the source has cleaned tombstones before they were read, and the audit found stale keys; `metamirror verify` names them",
            Remedy::Repair,
        ),
    }
}

pub(crate) fn keeps(topic: &SourceTopic, target_brokers: usize, start: &MirrorStart) -> Proof {
    let name = &topic.route.mirror;
    let Some(mirror) = &topic.mirror else {
        return Proof::pending(format!("the mirror `{name}` does not exist"), Remedy::Run);
    };
    let mut found = shortfalls(topic, &mirror.config);
    found.extend(replica_shortfall(topic, target_brokers));
    if !found.is_empty() {
        let (what, mend): (Vec<_>, Vec<_>) =
            found.into_iter().map(|Shortfall { what, mend }| (what, mend)).unzip();
        let remedy = format!(
            "On `{name}`, {}. Or ask for less under `topics` in the topology",
            mend.join(" and ")
        );
        return Proof::trouble(format!("`{name}` {}", what.join(", and ")), Remedy::Decide(remedy));
    }
    if !topic.are_settings_known() {
        let why = "the topics' settings cannot be read";
        return Proof::unknown(
            ProofName::Keeps,
            why,
            "Grant DescribeConfigs on the source and its mirror",
        );
    }
    match start {
        MirrorStart::InTime | MirrorStart::Unaudited => Proof::Holds,
        MirrorStart::Passed(partition, offset) => Proof::trouble(
            format!(
                "`{name}` has lost offset {offset} of {partition}, which the source still keeps"
            ),
            Remedy::Repair,
        ),
        MirrorStart::Unreadable(why) => {
            let why =
                format!("the oldest records of `{name}` cannot be held against the source: {why}");
            Proof::unknown(ProofName::Keeps, why, "Mend that")
        }
    }
}

fn letters(observed: &Observed) -> Proof {
    let name = &observed.topic.route.dead_letters;
    let Some(open) = observed.letters else {
        if observed.topic.dead_letters.is_none() {
            return Proof::pending(
                format!("the dead-letter topic `{name}` does not exist"),
                Remedy::Run,
            );
        }
        let why = format!("`{name}` cannot be read");
        let may_read =
            observed.topic.dead_letters.as_ref().is_some_and(|found| found.info.may_read);
        let remedy = if may_read { "Mend that" } else { "Grant Read on it" };
        return Proof::unknown(ProofName::Letters, why, remedy);
    };
    let count = observed.open_letters().unwrap_or_default();
    if count > 0 {
        let remedy = if open.have_been_tried {
            Remedy::Decide(
                "A replay has left them open. Mend their cause and replay again, or edit them with `dead-letters export` and `replay --from`, or give them up with `dead-letters dismiss`".into(),
            )
        } else {
            Remedy::Replay
        };
        return Proof::pending(format!("{count} dead letter(s) are open"), remedy);
    }
    if observed.audit.as_ref().is_some_and(|audit| audit.open_letters > 0) {
        return Proof::pending("dead letters were open at the last audit", Remedy::Audit);
    }
    if open.may_have_vanished
        && observed.audit.as_ref().is_none_or(|audit| audit.unaudited_partitions > 0)
    {
        return Proof::pending(
            format!("`{name}` has been cut or replaced since it was audited, if ever"),
            Remedy::Audit,
        );
    }
    if open.may_have_vanished {
        let why = format!(
            "`{name}` has been cut or replaced, and has lost dead letters that no audit had seen ended"
        );
        return Proof::unknown(
            ProofName::Letters,
            why,
            "Give them up with `dead-letters dismiss`, and keep its retention.ms at -1",
        );
    }
    Proof::Holds
}

fn audited(observed: &Observed) -> Proof {
    let rebuild = || Remedy::Rebuild(observed.topic.route.source.clone());
    match &observed.output {
        MirrorOutput::Rebuilding => return Proof::trouble("a rebuild has not ended", rebuild()),
        MirrorOutput::Differs(why) => return Proof::trouble(why, rebuild()),
        MirrorOutput::NotSeenToDiffer => {}
    }
    if let Some(trouble) = findings(observed) {
        return trouble;
    }
    match (&observed.audit, &observed.fleet.hidden_decisions) {
        (Some(_), _) if observed.mirror_start == MirrorStart::Unaudited => {
            Proof::pending("the mirror's start has moved since the audit", Remedy::Audit)
        }
        (Some(audit), _) if audit.unaudited_partitions > 0 => Proof::pending(
            format!("{} partition(s) have not been audited", audit.unaudited_partitions),
            Remedy::Audit,
        ),
        (Some(audit), _) if audit.unaudited == 0 => Proof::Holds,
        (Some(audit), _) => Proof::pending(
            format!("{} record(s) are pending or not audited", audit.unaudited),
            Remedy::Audit,
        ),
        (None, Some(why)) => Proof::unknown(ProofName::Audited, why, "Grant it"),
        (None, None) => {
            Proof::pending("no audit of the stream's present output is recorded", Remedy::Audit)
        }
    }
}

/// The audit compares each record's ids, and so `audited` fails for one that is wrong.
fn schemas(observed: &Observed) -> Proof {
    match &observed.audit {
        _ if !observed.topic.route.translates_ids() => Proof::Holds,
        Some(LastAudit { lacking_schema: Some(why), .. }) => {
            Proof::pending(format!("at the last audit, {why}"), Remedy::CopySchemas)
        }
        Some(LastAudit { unclaimed_prefix: Some(why), .. }) => Proof::unknown(
            ProofName::Schemas,
            why,
            "For values, name one of their subjects under `subject` and rebuild the mirror. For keys, import that schema on the target with its id. Then audit again",
        ),
        Some(audit) if audit.unaudited_partitions == 0 => Proof::Holds,
        _ => Proof::pending(
            "no audit has held its schemas against the target's registry",
            Remedy::Audit,
        ),
    }
}

fn findings(observed: &Observed) -> Option<Proof> {
    let audit = observed.audit.as_ref().filter(|audit| !audit.findings.is_empty())?;
    let counts: Vec<_> =
        audit.findings.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let mut why = format!("the audit found {}; `metamirror verify` names them", counts.join(", "));
    if audit.has_other_output {
        why = format!("the stream's output no longer matches its mirror: {why}");
    }
    let mut remedies = Vec::new();
    for name in audit.findings.keys() {
        // A later release may know more kinds.
        remedies.push(name.parse().map_or(Remedy::Audit, |kind| remedy_for(kind, observed)));
    }
    // A rebuild mends everything. Producers may have moved already, and a promotion then explains their records.
    let first = remedies.into_iter().min_by_key(|remedy| match remedy {
        Remedy::Rebuild(_) => 0,
        Remedy::Repair => 1,
        Remedy::Promote => 3,
        _ => 2,
    })?;
    Some(if first == Remedy::Promote {
        Proof::pending(why, first)
    } else {
        Proof::trouble(why, first)
    })
}

fn remedy_for(kind: Kind, observed: &Observed) -> Remedy {
    let audit =
        observed.audit.as_ref().filter(|audit| audit.findings.contains_key(kind.into_str()));
    let context = FindingContext {
        topic: &observed.topic.route.source,
        by: audit.map(|audit| audit.by).unwrap_or_default(),
        has_other_output: audit.is_some_and(|audit| audit.has_other_output),
        may_be_promoted: observed.promotion.is_none(),
    };
    Remedy::for_finding(kind, context)
}

/// The last audit knows whether a repair has been tried, or would be refused.
fn with_audits_remedy(mut proof: Proof, kind: Kind, observed: &Observed) -> Proof {
    if let Proof::Trouble(obstacle) = &mut proof
        && obstacle.remedy == Remedy::Repair
    {
        let needs_rebuild = observed.output != MirrorOutput::NotSeenToDiffer
            || observed.audit.as_ref().is_some_and(|audit| audit.has_other_output);
        obstacle.remedy = if needs_rebuild {
            Remedy::Rebuild(observed.topic.route.source.clone())
        } else {
            remedy_for(kind, observed)
        };
    }
    proof
}

fn readers(observed: &Observed) -> Proof {
    let Some(first) = observed.unmoved_groups.iter().map(|(_, why)| why).min() else {
        return groups_are_known(observed.fleet.hidden_groups.as_ref());
    };
    let alike = observed.unmoved_groups.iter().filter(|(_, why)| why == first);
    let groups = named(&alike.map(|(group, _)| group.escape_debug()).collect::<Vec<_>>());
    let decide = |sentence: &str| Remedy::Decide(sentence.into());
    match first {
        Unmoved::OnSource => {
            Proof::pending(format!("the source is read by {groups}"), Remedy::MoveGroups)
        }
        Unmoved::Refused(why) => Proof::pending(
            format!("the source is read by {groups}, whose move was refused"),
            decide(&format!("Mend what `offsets` has refused, and run it again: {why}")),
        ),
        Unmoved::Topology => Proof::pending(
            format!("another topology, {groups}, has not read the source to its end"),
            decide("Let that topology catch up, or add its group to `groups.exclude`"),
        ),
        Unmoved::OnBothSides => Proof::pending(
            format!("both the source and the mirror are read by {groups}"),
            decide(
                "Stop its consumers. Then move it again with `offsets --overwrite`, or take its offsets on the mirror with `offsets --accept-existing`",
            ),
        ),
        Unmoved::ShareGroup => Proof::pending(
            format!("the source is read by the share group {groups}"),
            decide(SHARE_GROUP_ADVICE),
        ),
    }
}

pub(crate) const SHARE_GROUP_ADVICE: &str = "A share group's offsets cannot be translated. Let it finish the source, start it on the mirror, and record that with `offsets --accept-existing`";

pub(crate) fn groups_are_known(hidden: Option<&HiddenGroups>) -> Proof {
    let Some(hidden) = hidden else { return Proof::Holds };
    let to_find_out = match hidden {
        HiddenGroups::Unlisted => "Grant that ACL",
        HiddenGroups::Forbidden(_) => "Grant Describe on it or add it to `groups.exclude`",
        HiddenGroups::Undescribed(_) => "Stop it or add it to `groups.exclude`",
        HiddenGroups::Unanswered(_) | HiddenGroups::SourceIsOff => "Look again",
    };
    Proof::unknown(ProofName::Readers, hidden, to_find_out)
}

fn producers(observed: &Observed) -> Proof {
    let wrapped =
        observed.audit.as_ref().and_then(|audit| audit.findings.get(Kind::Wrapped.into_str()));
    if let Some(count) = wrapped {
        let why = format!(
            "{count} record(s) were written straight to the mirror with their metadata still wrapped"
        );
        return Proof::trouble(why, Remedy::Accept(Kind::Wrapped));
    }
    match (
        observed.promotion.map(|promoted| promoted.late_records),
        &observed.fleet.hidden_decisions,
    ) {
        (Some(Some(0)), _) => Proof::Holds,
        (Some(Some(late)), _) => Proof::trouble(
            format!(
                "{late} record(s) were written to the source after its promotion; move that producer too"
            ),
            Remedy::Promote,
        ),
        (Some(None), _) => Proof::pending("the source's end is not known", Remedy::Wait),
        (None, Some(why)) => Proof::unknown(ProofName::Producers, why, "Grant it"),
        (None, None) => Proof::pending("it is not promoted", Remedy::Promote),
    }
}

fn named(names: &[impl Display]) -> String {
    let first: Vec<_> = names.iter().take(MAX_NAMED).map(|name| format!("`{name}`")).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        rest => format!("{} and {rest} more", first.join(", ")),
    }
}
