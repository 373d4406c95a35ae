//! A topology as text, in the manner of Kafka Streams' `describe()`.

use super::stream::{Mode, Sources};
use super::{Route, Stream, Topology};

impl Topology {
    /// Lists each stream's source, processors and sinks.
    pub fn describe(&self) -> String {
        let mut lines = vec!["Topologies:".to_owned()];
        for (index, stream) in self.streams.iter().enumerate() {
            lines.push(format!("   Sub-topology: {index}"));
            self.describe_stream(index, stream, &mut lines);
        }
        lines.join("\n") + "\n"
    }

    fn describe_stream(&self, index: usize, stream: &Stream, lines: &mut Vec<String>) {
        let routes: Vec<_> =
            stream.sources.listed().iter().filter_map(|topic| self.route(topic)).collect();
        let topics = |template: &str, of: fn(&Route) -> &str| match &routes[..] {
            [] => template.to_owned(),
            routes => routes.iter().map(of).collect::<Vec<_>>().join(", "),
        };
        let source = match &stream.sources {
            Sources::Listed(topics) => format!("topics: [{}]", topics.join(", ")),
            Sources::Pattern(pattern, _) => format!("pattern: {pattern}"),
        };
        let readers = stream.reader_names();
        let read = format!(
            "readers: [{}], content_type: {}",
            readers.join(", "),
            name(stream.content_type)
        );
        let output = &stream.output;
        let normalize = format!(
            "value: {}, headers: {}, timestamp: {}",
            name(output.value),
            name(output.headers),
            name(output.timestamp)
        );

        let mut chain = vec![
            ("Source", format!("source-{index}"), source),
            ("Processor", format!("read-{index}"), read),
            ("Processor", format!("normalize-{index}"), normalize),
        ];
        if stream.mode == Mode::Copy {
            chain.splice(1.., [("Processor", format!("copy-{index}"), "stores: []".into())]);
        }
        let steps = stream.operations.iter().enumerate();
        chain.extend(steps.map(|(n, step)| {
            ("Processor", format!("{}-{index}.{n}", step.kind.into_str()), "stores: []".into())
        }));
        chain.push((
            "Sink",
            format!("mirror-{index}"),
            format!("topic: {}", topics(&stream.to, |r| &r.mirror)),
        ));

        for (position, (kind, node, detail)) in chain.iter().enumerate() {
            lines.push(format!("    {kind}: {node} ({detail})"));
            if let Some((_, next, _)) = chain.get(position + 1) {
                let aside =
                    if position == 1 { format!(", dead-letters-{index}") } else { String::new() };
                lines.push(format!("      --> {next}{aside}"));
            }
            lines.extend(
                position.checked_sub(1).map(|before| format!("      <-- {}", chain[before].1)),
            );
        }
        let dead_letters = topics(&stream.dead_letters, |route| &route.dead_letters);
        lines.push(format!("    Sink: dead-letters-{index} (topic: {dead_letters})"));
        lines.push(format!("      <-- {}", chain[1].1));
    }
}

/// An option's name in a topology file.
fn name(option: impl std::fmt::Debug) -> String {
    format!("{option:?}").to_lowercase()
}
