// What is wrong, from the migration's assessment and from what only this replica knows.

import { count, duration, plural } from "./format.js";

const BEHIND_SECONDS = 30;
/** The alert MetamirrorDeadLetterRate has the same limits, over its own 15 minutes. */
const MANY_DEAD_LETTERS = 5;
const HIGH_SHARE = 0.01;
/** With many backlogs, most wait for their turn at any moment. */
const TURNS = ["memory", "starting"];

/** @param {Partition} partition */
export function stateOf({ state, cause, backfill, lag_seconds }) {
  if (backfill && (state === "running" || TURNS.includes(cause ?? ""))) return "backfill";
  if (state !== "running") return state;
  if (lag_seconds === null) return "unknown";
  return lag_seconds >= BEHIND_SECONDS ? "behind" : state;
}

/** Those of this replica. @param {Status} status @param {string} state */
export function partitionsThatAre({ partitions }, state) {
  return partitions.filter((at) => stateOf(at) === state);
}

/** The names of the topics that any replica is known to have halted on. @param {Status} status */
export function haltedTopics(status) {
  const assessed = status.migration?.topics.filter(({ halted }) => halted) ?? [];
  return new Set([...partitionsThatAre(status, "halted"), ...assessed].map(({ topic }) => topic));
}

/** Those that set a high share aside, now or of all that they have had. @param {Status} status @returns {Stop[]} */
export function failingTopics({ topics, migration, recent_seconds }) {
  const isHigh = (/** @type {number} */ letters, /** @type {number} */ all) =>
    letters >= MANY_DEAD_LETTERS && letters > HIGH_SHARE * all;
  const assessed = new Map(migration?.topics.map((row) => [row.topic, row]));
  const failing = [];
  for (const { source, recent } of topics) {
    const { open_dead_letters: open = null, settled = null } = assessed.get(source) ?? {};
    const lately = recent.mirrored + recent.filtered + recent.dead_letters;
    if (open !== null && settled !== null && isHigh(open, settled)) {
      failing.push({ topic: source, letters: open, detail: `${plural(open, "dead letter")} are open` });
    } else if (isHigh(recent.dead_letters, lately)) {
      const detail = `${count(recent.dead_letters)} of ${plural(lately, "record")} in ${duration(recent_seconds)}`;
      failing.push({ topic: source, letters: recent.dead_letters, detail });
    }
  }
  return failing.sort((a, b) => b.letters - a.letters).map(({ topic, detail }) => ({ topic, cause: null, detail }));
}

/** What the assessment finds wrong, where this replica does not know more. @param {Status} status @returns {Stop[]} */
export function troubledTopics(status) {
  const known = [...partitionsThatAre(status, "halted"), ...partitionsThatAre(status, "paused")];
  const explained = new Set([...known, ...status.unavailable_topics].map(({ topic }) => topic));
  const troubled = (status.migration?.topics ?? []).filter(({ topic, trouble }) => trouble && !explained.has(topic));
  return troubled.map(({ topic, trouble }) => ({ topic, cause: null, detail: trouble }));
}

/** The topology's list with every gap that waits, on any replica; empty if none does. @param {Status} status */
export function gapsToAccept({ accept_gaps, migration, partitions }) {
  const all = new Set([...accept_gaps, ...(migration?.accept_gaps ?? [])]);
  // After `other_producer` nothing is lost yet, so its entry must not be pasted along with those of real gaps.
  for (const at of partitions) if (at.accept_gaps && at.cause !== "other_producer") all.add(at.accept_gaps);
  return all.size > new Set(accept_gaps).size ? [...all] : [];
}
