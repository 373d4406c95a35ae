//! What one topic's records have asked about the two registries. A thread finds the answers meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::copy::{copy, why_keys_are_refused};
use super::pair::SchemaPair;
use super::registries::Registries;
use crate::avro::{Answer, Counterpart, Counterparts, Need, RecordPart, TopicSubjects};
use crate::log;
use crate::throttle::warn_throttled;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// What no record has asked about for this long holds none up any more.
const WAIT_LIFETIME: Duration = Duration::from_secs(10);
/// How long it is believed that the source's registry lacks a schema or a subject.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(60);
/// How long it must have lacked it first. One node of a registry can lag behind a producer's registration.
const ABSENCE_GRACE: Duration = Duration::from_secs(2);
const MAX_ABSENCES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Question {
    IsFramed(RecordPart),
    Find(Need),
}

#[derive(Clone)]
enum Known {
    Nothing,
    Framed,
    Found(Counterpart, SchemaPair),
    /// The source's registry has lacked it since then.
    Absent(Instant),
    /// On the target. The sentence says what to do.
    Lacking(String),
    Failed(String),
}

struct Slot {
    known: Known,
    at: Instant,
    is_asked: bool,
}

pub(super) type Queue = mpsc::Sender<(Arc<TopicCounterparts>, Question)>;

pub(super) struct TopicCounterparts {
    this: Weak<Self>,
    subjects: TopicSubjects,
    queue: Queue,
    slots: Mutex<BTreeMap<Question, Slot>>,
}

impl Counterparts for TopicCounterparts {
    fn is_framed(&self, part: RecordPart) -> Option<bool> {
        if part == RecordPart::Value && self.subjects.is_named {
            return Some(true);
        }
        match self.ask(Question::IsFramed(part)) {
            Known::Framed => Some(true),
            Known::Absent(_) => Some(false),
            _ => None,
        }
    }

    fn find(&self, need: Need) -> Answer {
        match self.ask(Question::Find(need)) {
            Known::Found(counterpart, _) => Answer::Found(counterpart),
            Known::Absent(_) => Answer::Unknown,
            _ => Answer::Pending,
        }
    }
}

impl TopicCounterparts {
    pub fn new(subjects: TopicSubjects, queue: Queue) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            subjects,
            queue,
            slots: Mutex::default(),
        })
    }

    /// Says what to do, if records wait for something that the target lacks.
    pub fn why_waiting(&self) -> Option<String> {
        self.recent(|known| if let Known::Lacking(why) = known { Some(why) } else { None })
    }

    pub fn failure(&self) -> Option<String> {
        self.recent(|known| if let Known::Failed(why) = known { Some(why) } else { None })
    }

    /// The schemas that records have named so far.
    pub fn pairs(&self) -> Vec<SchemaPair> {
        let pair = |slot: &Slot| {
            if let Known::Found(_, pair) = &slot.known { Some(pair.clone()) } else { None }
        };
        self.slots.lock().values().filter_map(pair).collect()
    }

    /// It blocks. With `may_register`, it adds to the target what that lacks.
    pub fn answer(&self, registries: &Registries, question: Question, may_register: bool) {
        let known = match question {
            Question::IsFramed(part) => {
                (registries.source.versions(&self.subjects.default_for(part))).map(|versions| {
                    if versions.is_empty() { Known::Absent(Instant::now()) } else { Known::Framed }
                })
            }
            Question::Find(need) => self.search(registries, need, may_register),
        };
        let (known, topic) = (
            known.unwrap_or_else(|error| Known::Failed(format!("{error:#}"))),
            &*self.subjects.topic,
        );
        match &known {
            Known::Lacking(why) => warn_throttled!(topic, "target", topic, "paused: {why}"),
            Known::Failed(why) => warn_throttled!("registry", "target", "{why}; retrying"),
            _ => {}
        }
        let mut slots = self.slots.lock();
        let known = match (slots.get(&question).map(|slot| &slot.known), known) {
            (Some(Known::Absent(since)), Known::Absent(_)) => Known::Absent(*since),
            (_, known) => known,
        };
        slots.insert(question, Slot { known, at: Instant::now(), is_asked: false });
    }

    fn ask(&self, question: Question) -> Known {
        let mut slots = self.slots.lock();
        if slots.len() >= MAX_ABSENCES && !slots.contains_key(&question) {
            slots.retain(|_, slot| slot.is_asked || !matches!(slot.known, Known::Absent(_)));
        }
        let slot = slots.entry(question).or_insert(Slot {
            known: Known::Nothing,
            at: Instant::now(),
            is_asked: false,
        });
        let is_in_grace =
            matches!(slot.known, Known::Absent(since) if slot.at - since < ABSENCE_GRACE);
        let is_due = match slot.known {
            Known::Nothing => true,
            Known::Framed | Known::Found(..) => false,
            Known::Absent(_) if !is_in_grace => slot.at.elapsed() > ABSENCE_LIFETIME,
            Known::Absent(_) | Known::Lacking(_) | Known::Failed(_) => {
                slot.at.elapsed() > RETRY_INTERVAL
            }
        };
        if is_due && !slot.is_asked {
            let this = self.this.upgrade().expect("it is being called");
            slot.is_asked = self.queue.send((this, question)).is_ok();
        }
        match slot.known {
            Known::Absent(_) if is_in_grace || is_due => Known::Nothing,
            _ => slot.known.clone(),
        }
    }

    fn recent(&self, sentence: impl Fn(&Known) -> Option<&String>) -> Option<String> {
        let slots = self.slots.lock();
        let mut recent =
            slots.values().filter(|slot| slot.is_asked || slot.at.elapsed() < WAIT_LIFETIME);
        recent.find_map(|slot| sentence(&slot.known).cloned())
    }

    fn search(&self, registries: &Registries, need: Need, may_register: bool) -> Result<Known> {
        let (part, name) = need.part_and_name();
        let schemas = registries.source.named(name, &self.subjects.of(part))?;
        let Some(first) = schemas.first() else { return Ok(Known::Absent(Instant::now())) };
        let mut advice = "Run `metamirror copy-schemas TOPOLOGY --apply`".to_owned();
        if may_register && registries.counterpart(first)?.is_none() {
            let subjects = BTreeSet::from([first.subject.clone()]);
            let of_keys =
                if matches!(need, Need::KeptId(_)) { subjects.clone() } else { BTreeSet::new() };
            let copies = copy(registries, subjects, &of_keys, true)?;
            for copy in &copies {
                copy.notes.iter().for_each(|note| log::warn!(subject = copy.subject, "{note}"));
            }
            match copies.into_iter().find_map(|copy| copy.conflict) {
                Some(conflict) => advice = format!("It cannot be registered: {conflict}"),
                None => {
                    log::info!(topic = self.subjects.topic, "registered {first} on the target")
                }
            }
        }
        for schema in &schemas {
            let Some(found) = registries.counterpart(schema)? else { continue };
            return Ok(match need {
                Need::KeptId(id) if id != found.id => {
                    Known::Lacking(why_keys_are_refused(id, found.id))
                }
                _ => Known::Found(found, SchemaPair::new(schema, found)),
            });
        }
        Ok(Known::Lacking(format!("the target's registry lacks {first}. {advice}")))
    }
}
