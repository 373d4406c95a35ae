//! What `inspect` found, for a person: a summary, a line for each topic and group, then details.

use std::collections::BTreeMap;

use bytesize::ByteSize;

use crate::cli::output::{self, count, describe_record, foreign_text, known};
use crate::migrate::inspect::{Example, GroupSurvey, Inspection, Survey};
use crate::record::excerpt;
use crate::topology::Mode;

/// Up to this many topics are described in full without being asked.
const FEW_TOPICS: usize = 3;

pub(super) fn print(inspection: &Inspection, with_details: bool) -> anyhow::Result<()> {
    let Inspection { topics, groups } = inspection;
    let sum = |of: fn(&Survey) -> u64| topics.iter().map(of).sum::<u64>();
    output::line(format_args!(
        "{} topic(s) with {} offsets in about {}, read by {} group(s). Of {} sampled records, {} would be dead letters.\n",
        count(topics.len() as u64),
        count(sum(|survey| survey.offsets)),
        ByteSize(sum(|survey| survey.estimated_bytes.unwrap_or(0))),
        known(groups.as_ref(), |groups| count(groups.len() as u64)),
        count(sum(|survey| survey.sampled)),
        count(sum(Survey::failing)),
    ))?;
    print_topics(topics)?;
    if let Some(groups) = groups.as_deref().filter(|groups| !groups.is_empty()) {
        print_groups(groups)?;
    }
    if with_details || topics.len() <= FEW_TOPICS {
        output::line("")?;
        return topics.iter().try_for_each(print_details);
    }
    output::line(
        "\nAdd --details for each topic's forms and schemas, and a record before and after.",
    )
}

/// Those with dead letters come first.
fn print_topics(topics: &[Survey]) -> anyhow::Result<()> {
    let mut topics: Vec<_> = topics.iter().collect();
    topics.sort_by_key(|survey| std::cmp::Reverse(survey.failing()));
    let rows = topics.into_iter().map(|survey| {
        let failing = survey.dead_letters.iter().map(|(reason, found)| {
            format!("{} {reason} (first {}:{})", count(found.count), found.partition, found.offset)
        });
        let lacks_subject =
            survey.subject.is_none() && matches!(survey.content_type, "avro" | "mixed");
        let remark = match survey.mode {
            Mode::Copy => ", to copy".into(),
            Mode::Normalize if lacks_subject => ", no subject".into(),
            Mode::Normalize => match survey.readers.iter().find(|entry| *entry != "body") {
                Some(entry) => format!(", by {}", excerpt(entry.as_bytes(), 24)),
                None => String::new(),
            },
        };
        [
            survey.topic.clone(),
            survey.content_type.to_owned() + &remark,
            survey.partitions.to_string(),
            count(survey.offsets),
            known(survey.estimated_bytes, |bytes| ByteSize(bytes).to_string()),
            survey.codecs.keys().copied().collect::<Vec<_>>().join(", "),
            count(survey.sampled),
            count(survey.repeated_ids),
            failing.collect::<Vec<_>>().join(", "),
        ]
    });
    output::table(
        [
            "TOPIC",
            "CONTENT",
            "PARTITIONS",
            "OFFSETS",
            "SIZE",
            "CODEC",
            "SAMPLED",
            "REPEATED IDS",
            "DEAD LETTERS",
        ],
        rows,
    )
}

fn print_groups(groups: &[GroupSurvey]) -> anyhow::Result<()> {
    let rows = groups.iter().map(|group| {
        let more =
            (group.topics.len() > 1).then(|| format!(" and {} more", group.topics.len() - 1));
        [
            foreign_text(&group.group),
            group.state.into(),
            known(group.members, |members| members.to_string()),
            count(group.lag),
            group.topics[0].clone() + &more.unwrap_or_default(),
        ]
    });
    output::line("")?;
    output::table(["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS"], rows)?;
    for GroupSurvey { group, internal_topics, .. } in
        groups.iter().filter(|group| !group.internal_topics.is_empty())
    {
        output::line(foreign_text(&format!(
            "`{group}` keeps state in {}. Moving its group does not move that: copy those topics too, or let the application start anew.",
            internal_topics.join(", ")
        )))?;
    }
    Ok(())
}

fn print_details(survey: &Survey) -> anyhow::Result<()> {
    let Survey { topic, content_type, partitions, .. } = survey;
    let (offsets, sampled) = (count(survey.offsets), count(survey.sampled));
    output::line(format_args!(
        "{topic}: {content_type}, {partitions} partition(s), {offsets} offsets, {sampled} sampled"
    ))?;
    let shares = |counts: BTreeMap<String, u64>| {
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        counts
            .into_iter()
            .map(|(what, count)| {
                format!("{:>5.1}%  {what}", 100.0 * count as f64 / survey.sampled as f64)
            })
            .collect()
    };
    let failing = survey
        .dead_letters
        .iter()
        .map(|(reason, found)| (format!("{reason}: {}", found.message), found.count));
    let subject = match &survey.subject {
        None if matches!(*content_type, "avro" | "mixed") => {
            Some("none found; give --registry or --schemas".into())
        }
        found => found.clone(),
    };
    let change = 100.0 * (survey.bytes_after as f64 / survey.bytes_before as f64 - 1.0);
    let sections: [(&str, Vec<String>); 9] = [
        ("readers", survey.readers.iter().map(|entry| foreign_text(entry)).collect()),
        ("unprefixed", survey.unprefixed.iter().map(|name| name.to_string()).collect()),
        ("forms", shares(survey.forms.clone())),
        ("subject", subject.into_iter().collect()),
        ("schemas", shares(survey.schemas.clone())),
        (
            "disagreements",
            shares(
                survey
                    .disagreements
                    .iter()
                    .map(|(field, count)| (field.to_string(), *count))
                    .collect(),
            ),
        ),
        ("dead letters", shares(failing.collect())),
        (
            "size",
            change
                .is_finite()
                .then(|| format!("{change:+.1}% on the mirror"))
                .into_iter()
                .collect(),
        ),
        ("read by", survey.groups.iter().map(|group| excerpt(group.as_bytes(), 200)).collect()),
    ];
    for (title, lines) in sections {
        for (index, text) in lines.iter().enumerate() {
            output::line(format_args!("  {:<14} {text}", if index == 0 { title } else { "" }))?;
        }
    }
    if let Some(Example { before, after }) = &survey.example {
        output::line(format_args!(
            "  before\n{}",
            describe_record(&before.record, before.decoded.as_ref())
        ))?;
        output::line(format_args!(
            "  after\n{}",
            describe_record(&after.record, after.decoded.as_ref())
        ))?;
    }
    output::line("")
}
