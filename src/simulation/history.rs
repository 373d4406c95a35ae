//! Answers an engine's question about a mirror's last record, from the model's logs.

use std::convert::Infallible;

use super::cluster::Cluster;
use crate::mirror::{HistoryQuestion, MirrorHistory};

pub fn find(cluster: &Cluster, question: &HistoryQuestion) -> MirrorHistory {
    let HistoryQuestion { source, mirror, .. } = question;
    let copies = cluster.logs[&mirror.partition].readable_records();
    let last = copies
        .filter(|copy| mirror.to.has_passed(copy.offset) && question.is_evidence(copy))
        .last();
    let Ok(history) = question.answer::<Infallible>(last, |offset| {
        let mut originals = cluster.logs[&source.partition].readable_records();
        Ok(originals.find(|original| original.offset == offset).cloned())
    });
    history
}
