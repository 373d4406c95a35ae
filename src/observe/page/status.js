// The status page: it asks for /status.json again and again, and draws the answer.

import { choose, chosen } from "./choices.js";
import { copyBeside } from "./commands.js";
import { byId, el, patch } from "./dom.js";
import { clock, words } from "./format.js";
import { drawHealth } from "./health.js";
import { drawMigration } from "./migration.js";
import { drawPlots, listenToPlots } from "./plot.js";
import { drawReplica } from "./replica.js";

const SHORTEST_POLL_MS = 1000;
/** A large fleet's answer is large, so it is asked for less often. */
const POLL_MS_PER_TOPIC = 2;
const TIMEOUT_MS = 5000;

/** @type {Status | undefined} */
let latest;
/** What the figures show while the view is frozen. The banner always follows the latest. @type {Status | undefined} */
let frozen;
/** Why the latest request failed, or "". */
let failure = "";

function draw() {
  const status = frozen ?? latest;
  const since = status ? ` The figures below are as of ${clock(status.now_ms)}.` : "";
  drawHealth(latest, failure && `${failure} Still trying.${since}`);
  patch(byId("frozen"), frozen && !failure ? `The view is frozen.${since}` : "");
  byId("freeze").setAttribute("aria-pressed", String(frozen !== undefined));
  document.body.classList.toggle("stale", failure !== "");
  if (!status) return;

  byId("data").hidden = false;
  patch(byId("name"), status.name);
  patch(byId("about"), `${words(status.guarantee)} · version ${status.version} (${status.commit})`);
  drawExample(status);
  drawMigration(status);
  drawReplica(status);
  drawPlots(status, !failure && !frozen);
}

/** Only the demo has one: its records are made up. @param {Status} status */
function drawExample({ example }) {
  const sides = (example ?? []).map(({ topic, text }, index) =>
    el("section.card", el("h2", `${index ? "After" : "Before"}, on ${topic}`), el("pre", text.replace(/^ +/gm, ""))),
  );
  byId("example").hidden = !example;
  patch(byId("example"), ...sides);
}

/** @returns {Promise<Status | string>} the status, or why there is none */
async function ask() {
  try {
    const response = await fetch("status.json", { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) return `The request got HTTP status ${response.status}.`;
    const status = await response.json().catch(() => null);
    return Array.isArray(status?.latency_buckets) ? status : "The answer is not that of this version of metamirror.";
  } catch {
    return "The process has stopped or cannot be reached.";
  }
}

async function poll() {
  const answer = await ask();
  if (typeof answer === "string") failure = answer;
  else [latest, failure] = [answer, ""];
  setTimeout(poll, Math.max(SHORTEST_POLL_MS, POLL_MS_PER_TOPIC * (latest?.topics.length ?? 0)));
  draw();
}

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
filter.value = chosen("filter");
filter.oninput = () => {
  choose("filter", filter.value);
  draw();
};
onhashchange = () => {
  filter.value = chosen("filter");
  draw();
};
byId("freeze").onclick = () => {
  frozen = frozen ? undefined : latest;
  draw();
};
// The buttons of tables and lists carry the choice that they make.
document.onclick = ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.matches(".copy")) copyBeside(target);
  if (!target.name) return;
  const isClosing = target.getAttribute("aria-expanded") === "true";
  choose(target.name, target.value);
  draw();
  if (isClosing) target.scrollIntoView({ block: "nearest" });
};
listenToPlots();
poll();
