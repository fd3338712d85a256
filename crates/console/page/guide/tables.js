// The third step: which tables, and how each is followed. It adds the streams, with no schedule yet.

import { Problem, run } from "../lib/api.js";
import { call } from "../lib/calls.js";
import { h, replace } from "../lib/dom.js";
import { form, input, read } from "../lib/form.js";
import { count } from "../lib/format.js";
import { button, failure, nothing, table } from "../lib/parts.js";

/** @typedef {{found: SourceObject, take: HTMLInputElement, key: HTMLInputElement}} Row */

/** @param {SourceObject} found @returns {Row} */
function row(found) {
  const key = { "aria-label": `Update key of ${found.object}`, value: found.update_key, placeholder: "none", autocapitalize: "off" };
  return { found, take: h("input", { type: "checkbox" }), key: h("input", key) };
}

/** @param {Guide} guide @param {Row[]} rows @param {string} pattern @param {Arguments} choices @returns {Call[]} */
function additions({ source }, rows, pattern, { wildcard, deletes, log }) {
  /** @param {string} object @param {string} key @param {boolean} hasPrimaryKey @returns {Call} */
  const add = (object, key, hasPrimaryKey) => {
    const how = log ? { mode: "log" } : { update_key: key || undefined, deletes: deletes && key && hasPrimaryKey ? "hard" : undefined };
    return call("add_stream", undefined, { source, object, ...how });
  };
  if (wildcard) return [add(pattern, [...new Set(rows.map(({ key }) => key.value.trim()).filter(Boolean))].join(","), true)];
  return rows.filter(({ take }) => take.checked).map(({ found, key }) => add(found.object, key.value.trim(), Boolean(found.primary_key)));
}

/** @param {Guide} guide @param {string} pattern @returns {Promise<Child>} */
async function picker(guide, pattern) {
  const rows = /** @type {List<SourceObject>} */ (await run(call("discover", guide.source, { pattern }))).items.map(row);
  /** @type {import("../lib/form.js").Field[]} */
  const choices = [
    { name: "wildcard", type: "checkbox", label: `Take everything that matches ${pattern}, also what appears later` },
    { name: "deletes", type: "checkbox", label: "Look for deleted rows too", help: "Where there is an update key, this reads all primary keys on every run." },
  ];
  if (guide.canFollowLog) {
    choices.push({ name: "log", type: "checkbox", label: "Follow the source's log", help: "Changes and deletes arrive within a second, with no update key." });
  }
  const every = h("input", { type: "checkbox", oninput: () => rows.forEach(({ take }) => (take.checked = every.checked)) });
  const list = table("Tables", rows, [
    [h("label", { class: "pick" }, every, "All"), ({ found, take }) => h("label", { class: "pick" }, take, found.object), "main"],
    ["Rows, about", ({ found }) => count(found.estimated_rows), "minor number"],
    ["Primary key", ({ found }) => found.primary_key, "minor"],
    ["Update key", ({ key }) => key, "tight"],
  ]);
  list.classList.add("tall");
  const about = "An update key is a column that grows on every change, so check each suggestion. A table without one is read whole on every run.";
  return form({
    content: [rows.length > 0 ? [list, h("p", { class: "quiet" }, about)] : nothing("Nothing matches."), choices.map(input)],
    calls(filled) {
      const added = new Set(guide.streams.values());
      return additions(guide, rows, pattern, read(filled, choices)).filter((made) => !added.has(made.arguments.object));
    },
    back: button("Back", () => guide.go(-1)),
    confirm: "Add and preview",
    async submit(calls, filled) {
      if (calls.length + guide.streams.size === 0) throw new Problem({ detail: "no table is picked", hint: "Tick at least one." });
      for (const made of calls) guide.streams.set(String((await run(made)).name), made.arguments.object);
      if (calls.length > 0) guide.followsLog = "log" in read(filled, choices);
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
