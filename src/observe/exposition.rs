//! All series together: as the text of `/metrics`, or for another program's registry.

use std::collections::HashMap;
use std::time::Instant;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Counter, TextEncoder};

use super::{Watched, latency};

const CPU_SECONDS: &str = "process_cpu_seconds_total";

impl Watched {
    /// The body of `/metrics`.
    pub(super) fn exposition(&self) -> prometheus::Result<String> {
        let (mut text, encoder) = (String::new(), TextEncoder::new());
        self.gather(|part| encoder.encode_utf8(&part, &mut text))?;
        encoder.encode_utf8(&process_families()?, &mut text)?;
        Ok(text)
    }

    /// It has no series about the process, which belong to the program that embeds us.
    pub fn collector(&self) -> Box<dyn Collector> {
        let identity = Desc::new(
            "metamirror_build_info".into(),
            "Always 1.".into(),
            Vec::new(),
            HashMap::new(),
        );
        Box::new(AllSeries {
            watched: self.clone(),
            identity: identity.expect("the name is valid"),
        })
    }

    /// To be called about once a second.
    pub fn forget_deleted_topics(&self) {
        self.metrics.forget_deleted_topics(&self.status.view(), Instant::now());
    }

    /// One part at a time, since a series takes ten times the memory of its line.
    fn gather(
        &self,
        mut take: impl FnMut(Vec<MetricFamily>) -> prometheus::Result<()>,
    ) -> prometheus::Result<()> {
        take(self.gauges()?.gather())?;
        take(self.metrics.registry.gather())?;
        take(latency::families(&self.metrics.latencies()))
    }
}

struct AllSeries {
    watched: Watched,
    /// Families come and go, and a registry needs only one description to tell collectors apart.
    identity: Desc,
}

impl Collector for AllSeries {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.identity]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut families = Vec::new();
        let gathered = self.watched.gather(|part| {
            families.extend(part);
            Ok(())
        });
        gathered.expect("the names and labels are constants that tests have tried");
        families
    }
}

fn process_families() -> prometheus::Result<Vec<MetricFamily>> {
    let mut families = Vec::new();
    #[cfg(target_os = "linux")]
    families.extend(prometheus::process_collector::ProcessCollector::for_self().collect());
    // The crate's own version of this moves in whole seconds, too coarse for a rate.
    families.retain(|family: &MetricFamily| family.name() != CPU_SECONDS);
    if let Some(seconds) = cpu_seconds() {
        let counter = Counter::new(CPU_SECONDS, "User and system CPU time spent, in seconds.")?;
        counter.inc_by(seconds);
        families.extend(counter.collect());
    }
    Ok(families)
}

/// Linux only. It counts in hundredths of a second, whatever the kernel's own tick is.
fn cpu_seconds() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| Some(ticks.parse::<f64>().ok()? / 100.0)).sum()
}
