// The third step: which tables, and how each is followed. It adds the streams, with no schedule yet.

import { Problem, all, run } from "../lib/api.js";
import { call } from "../lib/calls.js";
import { h, replace } from "../lib/dom.js";
import { form, input, read } from "../lib/form.js";
import { count } from "../lib/format.js";
import { button, failure, nothing, table } from "../lib/parts.js";

/** @typedef {import("../lib/form.js").Field} Field */
/** @typedef {{found: SourceObject, take: HTMLInputElement, key: HTMLInputElement}} Row */

const ABOUT_KEYS = "An update key is a column that grows on every change, so check each suggestion. A table without one is read whole on every run.";

/** @param {SourceObject} found @returns {Row} */
function row(found) {
  const key = { "aria-label": `Update key of ${found.object}`, value: found.update_key, placeholder: "none", autocapitalize: "off" };
  return { found, take: h("input", { type: "checkbox" }), key: h("input", key) };
}

/** It has a stream, which is changed on its own page or dropped at the preview. @param {Row} taken @returns {void} */
function close({ take, key }) {
  Object.assign(take, { checked: false, disabled: true });
  key.replaceWith(h("span", { class: "quiet" }, "has a stream"));
}

/** @param {Guide} guide @param {Row[]} rows @param {string} pattern @param {Arguments} choices @returns {Call[]} */
function additions({ source }, rows, pattern, { wildcard, candidates, deletes, log }) {
  /** @param {string} object @param {unknown} key @param {boolean} hasPrimaryKey @returns {Call} */
  const add = (object, key, hasPrimaryKey) => {
    const how = log ? { mode: "log" } : { update_key: key || undefined, deletes: deletes && key && hasPrimaryKey ? "hard" : undefined };
    return call("add_stream", undefined, { source, object, ...how });
  };
  if (wildcard) return [add(pattern, candidates, true)];
  return rows.filter(({ take }) => take.checked).map(({ found, key }) => add(found.object, key.value.trim(), Boolean(found.primary_key)));
}

/** @param {Row[]} rows @returns {Child} */
function list(rows) {
  if (rows.length === 0) return nothing("Nothing matches.");
  const every = h("input", { type: "checkbox" });
  every.oninput = () => rows.forEach(({ take }) => (take.checked = every.checked && !take.disabled));
  const shown = table("Tables", rows, [
    [h("label", { class: "pick" }, every, "All"), ({ found, take }) => h("label", { class: "pick" }, take, found.object), "main"],
    ["Rows, about", ({ found }) => count(found.estimated_rows), "minor number"],
    ["Primary key", ({ found }) => found.primary_key, "minor"],
    ["Update key", ({ key }) => key, "tight"],
  ]);
  shown.classList.add("tall");
  return shown;
}

/** @param {Guide} guide @param {string} pattern @returns {Promise<Child>} */
async function picker(guide, pattern) {
  const rows = /** @type {List<SourceObject>} */ (await run(call("discover", guide.source, { pattern }))).items.map(row);
  const followed = new Set(/** @type {Stream[]} */ (await all("streams", { source: guide.source })).map(({ object }) => object));
  const suggested = [...new Set(rows.flatMap(({ found }) => found.update_key ?? []))].join(",");
  /** @type {Field[]} */
  const choices = [
    { name: "wildcard", type: "checkbox", label: `Take everything that matches ${pattern}, also what appears later` },
    { name: "candidates", label: "Update keys", value: suggested, help: "A comma list. Each table uses the first of these that it has." },
    { name: "deletes", type: "checkbox", label: "Look for deleted rows too", help: "Where there is an update key, this reads all primary keys on every run." },
  ];
  if (guide.canFollowLog) {
    choices.push({ name: "log", type: "checkbox", label: "Follow the source's log", help: "Changes and deletes arrive within a second, with no update key." });
  }
  const [wildcard, candidates, ...others] = choices.map(input);
  const ways = [h("div", { class: "one-by-one" }, list(rows)), h("div", { class: "all-at-once" }, candidates)];
  rows.filter(({ found }) => followed.has(found.object)).forEach(close);
  return form({
    content: h("div", { class: "picker stack" }, wildcard, ways, h("p", { class: "quiet" }, ABOUT_KEYS), others),
    calls: (filled) => additions(guide, rows, pattern, read(filled, choices)),
    back: button("Back", () => guide.go(-1)),
    confirm: "Add and preview",
    async submit(calls, _, report) {
      if (calls.length + guide.streams.size === 0) throw new Problem({ detail: "no table is picked", hint: "Tick at least one." });
      for (const [place, made] of calls.entries()) {
        guide.streams.set(String((await run(made)).name), made.arguments.mode === "log");
        rows.filter(({ found }) => found.object === made.arguments.object).forEach(close);
        report(place + 1);
      }
      guide.go(1);
    },
  });
}

/** @param {Guide} guide @returns {Promise<Child>} */
export async function pickTables(guide) {
  const found = h("div", {}, await picker(guide, "*"));
  const pattern = h("input", { "aria-label": "Pattern", value: "*", required: true, autocapitalize: "off" });
  /** @param {Event} event @returns {Promise<void>} */
  async function onsubmit(event) {
    event.preventDefault();
    replace(found, await picker(guide, pattern.value.trim()).catch(failure));
  }
  const search = h("form", { class: "buttons", onsubmit }, pattern, h("button", {}, "Find"));
  return [h("div", { class: "heading" }, h("h2", {}, "Pick tables"), search), found];
}
