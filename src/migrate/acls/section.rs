//! Some ACLs that serve one purpose on one cluster.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::protocol::Acl;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnCluster {
    Source,
    Target,
}

#[derive(Serialize)]
pub(crate) struct Section {
    /// Says whom they are for, as the start of a sentence.
    pub purpose: &'static str,
    pub cluster: OnCluster,
    /// Whether they should be granted now. The others are printed as comments.
    pub is_due: bool,
    pub acls: BTreeSet<Acl>,
}

#[derive(Default, Serialize)]
pub(crate) struct Grants {
    pub sections: Vec<Section>,
    /// What an administrator should look at first.
    pub notes: BTreeSet<String>,
    /// A Deny is left out, so the rest would grant too much, and is printed as comments.
    #[serde(skip)]
    pub(super) lacks_deny: bool,
}

impl Grants {
    pub(super) fn add(
        &mut self,
        purpose: &'static str,
        cluster: OnCluster,
        is_due: bool,
        acl: Acl,
    ) {
        // A line break would end the comment that a command may be printed in.
        if [&acl.principal, &acl.host, &acl.resource.name]
            .iter()
            .any(|text| text.contains(char::is_control))
        {
            self.notes
                .insert(format!("An entry is left out, since it has a control character: {acl:?}"));
            self.lacks_deny |= !acl.is_allowed;
            self.sections.iter_mut().for_each(|section| section.is_due &= !self.lacks_deny);
            return;
        }
        match self
            .sections
            .iter_mut()
            .find(|section| section.purpose == purpose && section.cluster == cluster)
        {
            Some(section) => _ = section.acls.insert(acl),
            None => self.sections.push(Section {
                purpose,
                cluster,
                is_due: is_due && !self.lacks_deny,
                acls: [acl].into(),
            }),
        }
    }
}
