// The whole migration, as `metamirror status` shows it. Every replica has the same figures.

import { filterFor } from "./choices.js";
import { command, hasStep, isDemo, step } from "./commands.js";
import { byId, el, figure, patch, prose } from "./dom.js";
import { NOT_KNOWN, clock, count, duration, percent, place, plural, sum, words } from "./format.js";
import { haltedTopics } from "./problems.js";
import { drawTable, orFiltered } from "./table.js";

/** In their order, each with what it means. */
const STAGES = {
  not_started: "Nothing is mirrored yet",
  copying: "Records are waiting",
  caught_up: "Readers can move",
  readers_moved: "No group reads the source",
  promoted: "Producers have moved",
  retirable: "The source can go",
};
const DEMO_NOTE =
  "The demo's built-in broker cannot list consumer groups, so its topics get no further than caught up.";

/** @param {Status} status */
export function drawMigration(status) {
  const { migration } = status;
  const isFirstLook = status.migration_error === null;
  const missing = isFirstLook ? "Reading it from Kafka…" : "It cannot be read from Kafka now.";
  const origin = migration ? `Read from Kafka at ${clock(migration.at_ms)}, and the same on every replica.` : missing;
  patch(byId("migration-origin"), origin);
  const notes = isDemo(status) ? [DEMO_NOTE] : (migration?.notes ?? []);
  patch(byId("notes"), ...notes.map((note) => el("li", prose(note))));
  drawStages(status);
  drawFigures(migration);
  drawTopics(status, missing);
  drawLetters(status);
  drawGroups(status, missing);
}

/** @param {Status} status */
function drawStages(status) {
  const [topics, halted] = [status.migration?.topics ?? [], haltedTopics(status)];
  const flowing = topics.filter(({ topic }) => !halted.has(topic));
  const stages = Object.entries(STAGES).map(([stage, meaning]) => {
    const number = flowing.filter((row) => row.stage === stage).length;
    const shown = el("b", status.migration ? count(number) : "–");
    return el(number ? `li.${stage}` : "li.unused", shown, el("span", words(stage)), el("small", meaning));
  });
  patch(byId("stages"), ...stages);

  const [stopped, unknown] = [topics.length - flowing.length, flowing.filter(({ stage }) => stage === null).length];
  // The worst come first, so a step for those that have caught up waits until none is copying.
  const leads = (/** @type {Progress} */ row) => hasStep(row) || row.stage === "copying" || row.stage === "not_started";
  const next = isDemo(status) ? undefined : (topics.find(leads) ?? topics[0]);
  const sentences = [
    ...(stopped ? [`${plural(stopped, "topic")} ${stopped === 1 ? "is" : "are"} halted. `] : []),
    ...(unknown ? [`The stage of ${plural(unknown, "topic")} is not known. `] : []),
    ...(next ? [el("b", "Next step: "), ...step(next.next)] : []),
  ];
  patch(byId("next"), ...sentences);
}

/** @param {Migration | null} migration */
function drawFigures(migration) {
  const { lag = null, eta_seconds = null, open_dead_letters = null } = migration?.summary ?? {};
  const known = sum((migration?.topics ?? []).map((topic) => topic.lag));
  const groups = migration?.has_all_groups ? migration.groups : null;
  const moved = groups?.filter((group) => group.place === "mirror").length;
  const aboutLag = lag === null && known ? `at least ${plural(known, "record")}` : "records behind the last commits";
  patch(
    byId("totals"),
    figure("Lag", count(lag), aboutLag),
    figure("Time left", timeLeft(eta_seconds), "until every topic has caught up"),
    figure("Groups moved", groups ? `${count(moved)} of ${count(groups.length)}` : NOT_KNOWN, "read only the mirrors"),
    figure("Open dead letters", count(open_dead_letters), "neither replayed nor dismissed"),
  );
}

/** @param {Status} status @param {string} missing */
function drawTopics(status, missing) {
  const [matches, halted] = [filterFor(status), haltedTopics(status)];
  const { source_brokers, target_brokers } = status;
  const route = (/** @type {string} */ mirror) =>
    target_brokers === null ? `to ${mirror}` : `on ${cluster(source_brokers)}, to ${mirror} on ${cluster(target_brokers)}`;
  const stage = (/** @type {Progress} */ row) => (halted.has(row.topic) ? "halted" : words(row.stage));
  /** @type {Column<Progress>[]} */
  const columns = [
    {
      heading: "Topic",
      key: (row) => row.topic,
      cell: (row) => [el("b", row.topic), el("small", row.mirror ? route(row.mirror) : "")],
    },
    {
      heading: "Stage",
      key: (row) => (row.stage === null ? null : Object.keys(STAGES).indexOf(row.stage)),
      cell: (row) => el(`span.state.${row.trouble || halted.has(row.topic) ? "bad" : row.stage}`, stage(row)),
    },
    { heading: "Copied", isNumber: true, key: (row) => row.copied, cell: (row) => percent(row.copied) },
    { heading: "Lag", isNumber: true, key: (row) => row.lag, cell: (row) => count(row.lag) },
    { heading: "Time left", isNumber: true, key: (row) => row.eta_seconds, cell: (row) => timeLeft(row.eta_seconds) },
    {
      heading: "Groups moved",
      isNumber: true,
      key: (row) => (row.groups === null ? null : (row.groups_moved ?? 0) - row.groups),
      cell: (row) => (row.groups === null ? NOT_KNOWN : `${count(row.groups_moved)} of ${count(row.groups)}`),
    },
    {
      heading: "Dead letters",
      isNumber: true,
      key: (row) => row.open_dead_letters,
      cell: (row) => count(row.open_dead_letters),
    },
    {
      heading: "Audited",
      isNumber: true,
      key: (row) => row.audit?.at_ms ?? null,
      cell: (row) => lastAudit(row, status.now_ms),
    },
  ];
  if (!isDemo(status)) columns.push({ heading: "Next step", cell: (row) => step(row.next) });
  const remark = (/** @type {Progress} */ row) => row.trouble ?? (isDemo(status) ? null : row.to_decide);
  drawTable("topics", {
    rows: (status.migration?.topics ?? []).filter((row) => matches(row.topic)),
    columns,
    nothing: status.migration ? orFiltered("No topics yet.") : missing,
    detail: (row) => (remark(row) ? prose(remark(row) ?? "") : []),
  });
}

/** @typedef {{topic: string, reason: string, open: number | null, here: number, latest?: Letter}} Tally */

/** Kafka knows which are open, and this replica what it made itself. @param {Status} status @returns {Tally[]} */
function tallyLetters({ migration, topics, recent_dead_letters }) {
  const progress = new Map(migration?.topics.map((row) => [row.topic, row]));
  const own = new Map(topics.map((topic) => [topic.source, topic.dead_letters_by_reason]));
  const latest = Map.groupBy(recent_dead_letters, (letter) => letter.topic);
  const tallies = [];
  for (const topic of new Set([...progress.keys(), ...own.keys()])) {
    const [known, made] = [progress.get(topic), own.get(topic) ?? {}];
    const open = (known?.open_dead_letters ?? null) === null ? undefined : known?.open_dead_letters_by_reason;
    for (const reason of Object.keys({ ...made, ...open })) {
      const tally = { topic, reason, open: open ? (open[reason] ?? 0) : null, here: made[reason] ?? 0 };
      if (tally.open || tally.here) {
        tallies.push({ ...tally, latest: latest.get(topic)?.find((letter) => letter.reason === reason) });
      }
    }
  }
  return tallies.sort((a, b) => (b.open ?? b.here) - (a.open ?? a.here) || b.here - a.here);
}

/** @param {Status} status */
function drawLetters(status) {
  const matches = filterFor(status);
  const list = (/** @type {Tally} */ { topic, reason }) =>
    // A dead letter of a later version can have a reason that this one cannot ask for.
    `metamirror dead-letters list ${status.topology_file} --topic ${topic}${reason === "other" ? "" : ` --reason ${reason}`} --open --show 5`;
  /** @type {Column<Tally>[]} */
  const columns = [
    { heading: "Topic", key: (row) => row.topic, cell: (row) => el("b", row.topic) },
    { heading: "Reason", key: (row) => row.reason, cell: (row) => el("span.word", row.reason) },
    { heading: "Open", isNumber: true, key: (row) => row.open, cell: (row) => count(row.open) },
    { heading: "By this replica", isNumber: true, key: (row) => row.here, cell: (row) => count(row.here) },
  ];
  if (!isDemo(status)) columns.push({ heading: "To see them", cell: (row) => command(list(row)) });
  const isKnown = status.migration?.summary.open_dead_letters === 0;
  drawTable("letters", {
    rows: tallyLetters(status).filter((row) => matches(row.topic)),
    columns,
    nothing: orFiltered(isKnown ? "None is open." : "This replica has made none. Whether any is open is not known."),
    detail: ({ latest }) =>
      latest
        ? [`At ${clock(latest.at_ms)}, offset ${latest.offset} of ${place(latest)}: `, ...prose(latest.message)]
        : [],
  });
}

/** @param {Status} status @param {string} missing */
function drawGroups(status, missing) {
  const matches = filterFor(status);
  const groups = status.migration?.groups;
  /** @type {Column<Group>[]} */
  const columns = [
    {
      heading: "Group",
      key: (row) => row.group,
      cell: (row) => [el("b", row.group), el("small", row.to_group === row.group ? "" : `becomes ${row.to_group}`)],
    },
    { heading: "Reads", key: (row) => row.place, cell: (row) => row.place + (row.synced ? " (synced)" : "") },
    { heading: "Members", isNumber: true, key: (row) => row.members, cell: (row) => count(row.members) },
    { heading: "Lag", isNumber: true, key: (row) => row.lag, cell: (row) => count(row.lag) },
  ];
  const unlisted = status.migration ? "Which groups read these topics is not known." : missing;
  drawTable("groups", {
    rows: (groups ?? []).filter((row) => matches(row.group, row.to_group, ...row.topics)),
    columns,
    nothing: orFiltered(status.migration?.has_all_groups ? "No group reads these topics." : unlisted),
  });
}

/** A cluster goes by its first broker. @param {string} brokers */
function cluster(brokers) {
  return brokers.split(",")[0].trim();
}

/** @param {Progress} row @param {number} nowMs */
function lastAudit({ audit }, nowMs) {
  if (audit === null) return NOT_KNOWN;
  return audit.at_ms === null ? "no" : `${duration(Math.max(1, Math.round((nowMs - audit.at_ms) / 1000)))} ago`;
}

/** @param {number | null} seconds */
function timeLeft(seconds) {
  return seconds === 0 ? "none" : duration(seconds);
}
