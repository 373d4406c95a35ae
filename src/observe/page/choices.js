// What the viewer has chosen: the filter, the order of each table, and the lists that are open.
// It is kept in the address, so that it survives a reload and can be sent to a colleague.

/** @param {string} name */
export function chosen(name) {
  return current().get(name) ?? "";
}

/** @param {string} name @param {string} value "" takes the choice back */
export function choose(name, value) {
  const choices = current();
  if (value) choices.set(name, value);
  else choices.delete(name);
  history.replaceState(null, "", `#${choices}`);
}

/** @param {Status} status @returns {(...names: string[]) => boolean} whether the filter lets one of the names through */
export function filterFor(status) {
  const wanted = chosen("filter").trim().toLowerCase();
  const holds = (/** @type {string} */ name) => name.toLowerCase().includes(wanted);
  // A source also goes by the names of its outputs, but a shared dead-letter topic matches only its full name.
  const byOutput = new Set();
  for (const [letters, topics] of Map.groupBy(status.topics, (topic) => topic.dead_letter_topic)) {
    const byLetters = topics.length === 1 ? holds(letters) : letters.toLowerCase() === wanted;
    for (const { source, mirror } of topics) if (byLetters || holds(mirror)) byOutput.add(source);
  }
  return (...names) => names.some((name) => holds(name) || byOutput.has(name));
}

function current() {
  return new URLSearchParams(location.hash.slice(1));
}
