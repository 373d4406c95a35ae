//! YAML as a tree that knows its places. Scalars stay text until a type asks for them, so a
//! password like `007` or a topic like `1e3` is never respelt.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::error::{Error, Place, Result};
use super::interpolate::{interpolate, sole_file};

const MAX_DEPTH: usize = 32;
/// Counted with aliases expanded.
const MAX_NODES: usize = 200_000;

#[derive(Clone, Debug, Default)]
pub(super) struct Node {
    pub place: Place,
    pub kind: Kind,
    /// It is the word `null`, which nobody writes by leaving a value out.
    pub is_written_null: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Kind {
    #[default]
    Null,
    Scalar {
        text: String,
        is_quoted: bool,
        /// Set if the whole text is `${file:PATH}`.
        file: Option<PathBuf>,
    },
    List(Vec<Node>),
    /// Keys are scalars.
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The file that the whole value was read from.
    pub fn file(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Scalar { file, .. } => file.as_deref(),
            _ => None,
        }
    }

    /// A list's items. Any other value stands for a list of one, and null for an empty one.
    pub fn items(&self) -> &[Node] {
        match &self.kind {
            Kind::Null => &[],
            Kind::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// The value of `key`, or this node where there is none: the nearest place for an error.
    pub fn near(&self, key: &str) -> &Node {
        self.get(key).unwrap_or(self)
    }

    /// For mappings in which a key that is left out means something else than one left blank might.
    pub fn refuse_blanks(&self) -> Result<()> {
        let blank = self.entries().iter().find(|(_, value)| matches!(value.kind, Kind::Null));
        blank.map_or(Ok(()), |(_, value)| {
            Err(value.error("it has no value; give one or remove the key"))
        })
    }

    /// As [`Self::refuse_blanks`], where the word `null` has a meaning.
    pub fn refuse_blanks_but_null(&self) -> Result<()> {
        let mut values = self.entries().iter().map(|(_, value)| value);
        match values.find(|value| matches!(value.kind, Kind::Null) && !value.is_written_null) {
            Some(blank) => {
                Err(blank.error("it has no value; give one, or write `null` to leave it out"))
            }
            None => Ok(()),
        }
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(message).at(&self.place)
    }
}

pub(super) fn parse(text: &str, folder: &Path) -> Result<Node> {
    let mut builder = Builder {
        parser: Parser::new_from_str(text),
        text,
        folder,
        anchors: HashMap::new(),
        nodes: 0,
    };
    let root = builder.node("", 0)?.filter(|root| !matches!(root.kind, Kind::Null));
    let mut root = root
        .ok_or_else(|| Error::new("the file is empty; it needs `name`, `kafka` and `streams`"))?;
    // These only hold anchors, which have been copied to where they are used.
    if let Kind::Map(entries) = &mut root.kind {
        entries.retain(|(key, _)| !key.text().is_some_and(|name| name.starts_with("x-")));
    }
    while let Some(more) = builder.node("", 0)? {
        if !matches!(more.kind, Kind::Null) {
            return Err(more.error("a second YAML document starts here; a topology file holds one"));
        }
    }
    Ok(root)
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    folder: &'a Path,
    /// Each anchored node, with how many nodes it holds.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
}

impl Builder<'_> {
    /// `None` at the end of the enclosing list, map or stream.
    fn node(&mut self, key: &str, depth: usize) -> Result<Option<Node>> {
        let Some((event, span)) =
            self.parser.next_event().transpose().map_err(|error| self.syntax_error(&error))?
        else {
            return Ok(None);
        };
        let place =
            Place { line: span.start.line(), column: span.start.col() + 1, key: key.to_owned() };
        if depth > MAX_DEPTH || self.nodes > MAX_NODES {
            return Err(Error::new(format_args!(
                "more than {MAX_DEPTH} levels or {MAX_NODES} values"
            ))
            .at(&place));
        }
        let nodes_before = self.nodes;
        self.nodes += 1;
        let is_written_null = matches!(&event, Event::Scalar(text, ..) if text == "null");
        let (kind, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null") =>
            {
                (Kind::Null, anchor)
            }
            Event::Scalar(text, style, anchor, _) => {
                let file = sole_file(&text, self.folder);
                let text = interpolate(&text, self.folder).map_err(|error| error.at(&place))?;
                (Kind::Scalar { text, is_quoted: style != ScalarStyle::Plain, file }, anchor)
            }
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                while let Some(item) = self.node(&format!("{key}[{}]", items.len()), depth + 1)? {
                    items.push(item);
                }
                (Kind::List(items), anchor)
            }
            Event::MappingStart(anchor, _) => (Kind::Map(self.entries(key, depth + 1)?), anchor),
            Event::Alias(anchor) => {
                let (node, size) = self
                    .anchors
                    .get(&anchor)
                    .ok_or_else(|| Error::new("an alias of itself").at(&place))?;
                self.nodes += size;
                (node.kind.clone(), 0)
            }
            Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
            _ => return self.node(key, depth),
        };
        let node = Node { place, kind, is_written_null };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - nodes_before));
        }
        Ok(Some(node))
    }

    fn entries(&mut self, parent: &str, depth: usize) -> Result<Vec<(Node, Node)>> {
        let (mut entries, mut merged) = (Vec::<(Node, Node)>::new(), Vec::new());
        while let Some(key) = self.node(parent, depth)? {
            let name = key.text().ok_or_else(|| {
                key.error("a key must be text; quote a value that starts with `{`")
            })?;
            let path = if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") };
            let value = self.node(&path, depth)?.unwrap_or_default();
            // The rest of such a key is the value, which may be a secret.
            if let (Some((start, _)), Kind::Null) = (name.split_once([':', '=', ' ']), &value.kind)
            {
                return Err(
                    key.error(format_args!("write `{start}: VALUE`, with a colon and a space"))
                );
            }
            if name == "<<" {
                merged.extend(value.items().iter().flat_map(Node::entries).cloned());
            } else if entries.iter().any(|(other, _)| other.text() == Some(name)) {
                return Err(key.error(format_args!("the key `{name}` is there twice")));
            } else {
                entries.push((key, value));
            }
        }
        for entry in merged {
            if !entries.iter().any(|(key, _)| key.text() == entry.0.text()) {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    fn syntax_error(&self, error: &saphyr_parser::ScanError) -> Error {
        let (line, column) = (error.marker().line(), error.marker().col() + 1);
        let text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let hint = match text {
            _ if text.starts_with('\t') => "; indent with spaces",
            _ if text.contains(": {topic}") || text.contains(": {name}") => {
                "; quote a value that starts with `{`"
            }
            _ if text.contains("${") => "; inside `[…]` or `{…}`, quote a value that holds `${…}`",
            _ => "",
        };
        Error::new(format_args!("not valid YAML: {}{hint}", error.info())).at(&Place {
            line,
            column,
            key: String::new(),
        })
    }
}
