// What only this replica knows: its rates, its latencies, its partitions and where it found ids.

import { filterFor } from "./choices.js";
import { byId, el, figure, patch, prose, set } from "./dom.js";
import { bucket, count, duration, percent, place, plural, rate, sum, words } from "./format.js";
import { stateOf } from "./problems.js";
import { drawTable, orFiltered } from "./table.js";

/** Rates are averaged over this many seconds, to be steady enough to read. */
const SMOOTHING = 5;
const ID_PLACES = { headers: "Headers", both: "Both", body: "Body" };
/** The worst first. */
const STATE_TONES = { halted: "bad", paused: "warn", unknown: "warn", behind: "warn", backfill: "copying", running: "good" };

/** @param {Status} status */
export function drawReplica(status) {
  const since = new Date(status.started_at_ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
  patch(byId("replica-origin"), `Only the partitions of this process, which started on ${since}.`);
  patch(byId("ids-window"), `Shares of the records with an id in the last ${duration(status.recent_seconds)}`);
  drawFigures(status);
  drawPartitions(status);
  drawIds(status);
}

/** @param {Status} status */
function drawFigures({ history, topics, partitions, latency_buckets, kafka_error }) {
  const recent = history.slice(-SMOOTHING);
  const mean = (/** @type {Outcome} */ key) =>
    recent.length ? sum(recent.map((sample) => sample[key])) / recent.length : null;
  const total = (/** @type {Outcome} */ key) => `${count(sum(topics.map((topic) => topic[key])))} since its start`;
  const live = recent.findLast((sample) => sample.live_p99 !== null);
  const median = live ? `median ${bucket(latency_buckets, live.live_p50)}` : "no live records just now";

  const lag = sum(partitions.map((at) => at.lag_records));
  const isKnown = kafka_error === null && partitions.every((at) => at.lag_records !== null);
  let oldest = 0;
  for (const at of partitions) oldest = Math.max(oldest, at.lag_seconds ?? 0);
  let age = partitions.length ? "caught up" : "it has no partitions";
  if (!isKnown) age = lag ? `at least ${plural(lag, "record")}` : "a position or an end is missing";
  else if (partitions.some((at) => at.lag_seconds === null)) age = "the oldest is not read yet";
  else if (lag) age = `the oldest is ${duration(oldest)} old`;
  patch(
    byId("figures"),
    figure("Mirrored", rate(mean("mirrored")), total("mirrored")),
    figure("End to end, p99", bucket(latency_buckets, live?.live_p99), median),
    figure("Lag", count(isKnown ? lag : null), age),
    figure("Dead letters", rate(mean("dead_letters")), total("dead_letters")),
  );
}

/** @param {Status} status */
function drawPartitions(status) {
  const matches = filterFor(status);
  const isCutOff = status.kafka_error !== null;
  const urgency = (/** @type {Partition} */ at) => Object.keys(STATE_TONES).indexOf(stateOf(at));
  // Similar lags count alike, as do all small ones of live partitions, so that rows do not swap places every second.
  const size = (/** @type {Partition} */ at) =>
    Math.max(Number((at.lag_records ?? 0).toPrecision(1)), stateOf(at) === "running" ? 1000 : 0);
  const lagOf = (/** @type {Partition} */ at) => (isCutOff ? null : at.lag_records);
  const ageOf = (/** @type {Partition} */ at) => (isCutOff ? null : at.lag_seconds);
  const state = (/** @type {Partition} */ at) =>
    isCutOff && at.state !== "halted"
      ? el("span.state.bad", "no Kafka")
      : el(`span.state.${STATE_TONES[stateOf(at)]}`, stateOf(at));
  /** @type {Column<Partition>[]} */
  const columns = [
    { heading: "Partition", key: place, cell: place },
    { heading: "State", key: urgency, cell: state },
    { heading: "Offset", isNumber: true, key: (at) => at.offset, cell: (at) => count(at.offset) },
    { heading: "Lag", isNumber: true, key: lagOf, cell: (at) => count(lagOf(at)) },
    { heading: "Age", isNumber: true, key: ageOf, cell: (at) => duration(ageOf(at)) },
  ];
  drawTable("partitions", {
    rows: status.partitions
      .filter((at) => matches(at.topic))
      .sort((a, b) => urgency(a) - urgency(b) || size(b) - size(a)),
    columns,
    nothing: orFiltered("None is assigned."),
    detail: (at) =>
      at.cause === null || stateOf(at) === "backfill" ? [] : [`${words(at.cause)}: `, ...prose(at.detail ?? "")],
  });
}

/** Tombstones have no id, and say nothing about where producers put theirs. @param {Topic} topic */
function withId({ recent }) {
  return sum(Object.keys(ID_PLACES).map((where) => recent.id_found_in[where]));
}

/** @param {Topic} topic @param {string} where */
function share(topic, where) {
  return withId(topic) ? topic.recent.id_found_in[where] / withId(topic) : null;
}

/** @param {Topic} topic */
function bar(topic) {
  const parts = [];
  let left = 0;
  for (const where of Object.keys(ID_PLACES)) {
    const width = 100 * (share(topic, where) ?? 0);
    parts.push(set(el(`rect.${where}`), { x: `${left}%`, width: `${width}%`, height: "100%" }));
    left += width;
  }
  return set(el("svg.bar", parts), { "aria-hidden": "true" });
}

/** @param {Status} status */
function drawIds(status) {
  const matches = filterFor(status);
  const withoutId = (/** @type {Topic} */ topic) => topic.recent.id_found_in.none;
  /** @type {Column<Topic>[]} */
  const columns = [{ heading: "Topic", key: (topic) => topic.source, cell: (topic) => [topic.source, bar(topic)] }];
  for (const [where, heading] of Object.entries(ID_PLACES)) {
    const cell = (/** @type {Topic} */ topic) =>
      share(topic, where) ? el(`span.key.${where}`, percent(share(topic, where))) : withId(topic) ? "0%" : "–";
    columns.push({ heading, isNumber: true, key: (topic) => share(topic, where), cell });
  }
  columns.push({ heading: "Sample", isNumber: true, key: withId, cell: (topic) => count(withId(topic)) });
  columns.push({ heading: "No id", isNumber: true, key: withoutId, cell: (topic) => count(withoutId(topic)) });
  drawTable("ids", {
    rows: status.topics.filter((topic) => matches(topic.source) && withId(topic) + withoutId(topic) > 0),
    columns,
    nothing: orFiltered("No records in this time."),
  });
}
