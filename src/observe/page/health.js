// The banner: one verdict, and every problem with its remedy.

import { chosen } from "./choices.js";
import { command, hasStep, isDemo, step } from "./commands.js";
import { byId, el, patch, prose, set } from "./dom.js";
import { count, place, plural, words } from "./format.js";
import { failingTopics, gapsToAccept, haltedTopics, partitionsThatAre, troubledTopics } from "./problems.js";
import { showAll } from "./table.js";

const FIRST_LINES = 8;
const FIRST_PLACES = 3;
const FIRST_REMEDIES = 3;

/** @param {Status | undefined} status @param {string} alarm why the process does not answer, or "" */
export function drawHealth(status, alarm) {
  let [tone, verdict, summary] = status ? judge(status) : ["idle", "Connecting", ""];
  if (alarm) [tone, verdict, summary] = ["bad", "Not answering", alarm];
  set(byId("health"), { class: tone });
  patch(byId("verdict"), verdict);
  patch(byId("summary"), summary);
  patch(byId("problems"), ...(status && !alarm ? problems(status) : []));
  document.title = [verdict, status?.name, "metamirror"].filter(Boolean).join(" · ");
}

/** @param {Status} status @returns {[string, string, string]} a tone, a verdict and a summary */
function judge(status) {
  const { partitions, migration } = status;
  const inState = (/** @type {string} */ state) => partitionsThatAre(status, state).length;
  const some = (/** @type {string} */ state) =>
    `${count(inState(state))} of this replica's ${plural(partitions.length, "partition")}`;
  const names = (/** @type {Stop[]} */ stops) => stops.map(({ topic }) => topic);
  const [failing, troubled] = [names(failingTopics(status)), names(troubledTopics(status))];
  const halted = [...haltedTopics(status)];

  if (status.kafka_error !== null) return ["bad", "Kafka cannot be reached", "What waits there is not known."];
  if (halted.length) return ["bad", "Halted", `Mirroring has stopped on ${named(halted)}. A halt needs a person.`];
  if (status.not_ready !== null) return ["warn", "Not ready", "The readiness probe fails."];
  if (status.unavailable_topics.length) return ["warn", "Degraded", "Not every source topic is available."];
  if (status.registry_error !== null) return ["warn", "Degraded", "Requests to the schema registry fail."];
  if (failing.length) return ["warn", "Dead letters", `Many records of ${named(failing)} do not reach the mirror.`];
  if (inState("paused")) return ["warn", "Waiting", `${some("paused")} paused. A pause ends by itself.`];
  if (inState("unknown")) return ["warn", "Not known", `The lag of ${some("unknown")} is not known.`];
  if (troubled.length) return ["warn", "Trouble", `Look at ${named(troubled)}.`];
  if (inState("behind")) return ["warn", "Behind", `${some("behind")} far behind.`];
  if (status.migration_error !== null) return ["warn", "Degraded", "The migration's status cannot be read."];
  if (!status.topics.length) return ["idle", "Ready", "It has no source topic to mirror."];
  if (!partitions.length) return ["idle", "Ready", "No partition is assigned to this replica."];
  if (!migration) return ["idle", "Ready", "The migration's status is being read."];
  const open = migration.summary.open_dead_letters;
  const sentences = [
    `This replica mirrors ${plural(partitions.length, "partition")}.`,
    inState("backfill") ? `It is copying the backlog of ${count(inState("backfill"))}.` : "",
    open ? `${plural(open, "dead letter")} ${open === 1 ? "is" : "are"} open.` : "",
  ];
  return ["good", "Ready", sentences.filter(Boolean).join(" ")];
}

/** @param {string[]} topics */
function named([first, ...rest]) {
  return first + (rest.length ? ` and ${plural(rest.length, "other topic")}` : "");
}

/** @param {Status} status */
function problems(status) {
  const line = (/** @type {string} */ title, /** @type {string | null} */ text) =>
    text === null ? [] : [el("li", el("b", title), " ", prose(text))];
  // Everything else follows from this one.
  if (status.kafka_error !== null) return line("Kafka:", status.kafka_error);

  const gaps = gapsToAccept(status);
  const byCause = (/** @type {string} */ state, /** @type {Stop[]} */ all) =>
    [...Map.groupBy(all, (stop) => stop.cause ?? "")].flatMap(([cause, stops]) =>
      problem(`${state} (${words(cause)})`, stops, gaps, state === "Paused" ? [] : remedies(status, stops)),
    );
  const troubled = troubledTopics(status);
  return [
    ...line("Not ready:", status.not_ready),
    ...byCause("Halted", partitionsThatAre(status, "halted")),
    ...byCause("Unavailable", status.unavailable_topics),
    ...line("Schema registry:", status.registry_error),
    ...problem("Dead letters", failingTopics(status), gaps, [["The table of dead letters below has the reasons."]]),
    ...byCause("Paused", partitionsThatAre(status, "paused")),
    ...problem("In trouble", troubled, gaps, remedies(status, troubled)),
    ...line("Migration status:", status.migration_error),
    ...(gaps.length ? [acceptance(gaps, gaps.length - new Set(status.accept_gaps).size)] : []),
  ];
}

/** The assessment's next steps for these topics, apart from accepting gaps. @param {Status} status @param {Stop[]} stops */
function remedies(status, stops) {
  if (isDemo(status)) return [];
  const topics = new Set(stops.map(({ topic }) => topic));
  const troubled = (status.migration?.topics ?? []).filter((row) => topics.has(row.topic) && row.trouble);
  const steps = new Set(troubled.filter(hasStep).map(({ next }) => next));
  const others = [...steps].filter((next) => !next.includes("`accept_gaps`"));
  return others.slice(0, FIRST_REMEDIES).map((next) => ["Next: ", ...step(next)]);
}

/**
 * One fault can stop hundreds of partitions, so they share a line and a remedy.
 * @param {string} title @param {Stop[]} stops @param {string[]} gaps @param {Child[][]} advice
 */
function problem(title, stops, gaps, advice) {
  if (!stops.length) return [];
  const lines = [];
  for (const [detail, alike] of Map.groupBy(stops, (stop) => withoutEntry(stop.detail ?? "", gaps))) {
    const rest = alike.length > FIRST_PLACES ? ` and ${count(alike.length - FIRST_PLACES)} more` : "";
    lines.push(el("li", el("b", alike.slice(0, FIRST_PLACES).map(place).join(", ")), `${rest}: `, prose(detail)));
  }
  const shown = chosen(`all-${title}`) ? lines : lines.slice(0, FIRST_LINES);
  const paragraphs = advice.map((parts) => el("p.remedy", parts));
  return [el("li", el("b", `${title}:`), el("ul", shown), showAll(title, lines.length, FIRST_LINES), paragraphs)];
}

/** A message ends with its own entry for `accept_gaps`, which the one list replaces. @param {string} detail @param {string[]} gaps */
function withoutEntry(detail, gaps) {
  const [, what, entry] = detail.match(/^([^]*)\. To [^]*"(.*)" to `accept_gaps`[^]*$/) ?? [];
  return gaps.includes(entry) ? what : detail;
}

/** @param {string[]} gaps @param {number} waiting how many of them the topology does not have yet */
function acceptance(gaps, waiting) {
  const line = `accept_gaps: ${JSON.stringify(gaps).replaceAll('","', '", "')}`;
  const sentence = "give the topology this line in place of any that it has, and restart every replica.";
  const others = waiting > 1 ? " The list covers all replicas, and each one's page describes its own gaps." : "";
  return el("li", el("b", `To accept ${plural(waiting, "gap")},`), ` ${sentence}${others}`, el("p.remedy", command(line)));
}
