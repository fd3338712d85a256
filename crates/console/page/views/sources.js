// The sources, and their streams as replication files.

import { action, dialog, look } from "../lib/action.js";
import { all, request, run } from "../lib/api.js";
import { call } from "../lib/calls.js";
import { h, replace } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { badge, button, code, heading, nothing, table } from "../lib/parts.js";

/** @param {Check[]} checks @returns {HTMLElement} */
export function checkTable(checks) {
  /** Only mode log needs the last kind. @param {Check} check @returns {string} */
  const result = ({ ok, check_name }) => (ok ? "ok" : ok === null ? "skipped" : check_name === "log" ? "optional" : "failed");
  return table("Checks", checks, [
    ["Check", (check) => check.check_name, "tight"],
    ["Result", (check) => badge(result(check)), "tight"],
    ["Detail", ({ detail, hint }) => [detail, hint && h("p", { class: "quiet" }, hint)], "main"],
  ]);
}

/** @param {Source} source @returns {HTMLElement} */
function actions({ name, url }) {
  const [test, file] = [call("test_source", name), call("export", undefined, { streams: `source:${name}` })];
  return h(
    "div",
    { class: "buttons" },
    h("a", { class: "button", href: `#/add/${encodeURIComponent(name)}` }, "Add streams"),
    look("Test", `Test of ${name}`, [test], async () => checkTable(/** @type {List<Check>} */ (await run(test)).items)),
    look("Export", `The streams of ${name}`, [file], async () => code(await request(file.method, file.path, file.arguments))),
    action({
      label: "Change",
      title: `Change ${name}`,
      about: "What you leave empty stays as it is. The change is saved only if the source answers.",
      fields: [
        { name: "url", label: "URL", example: url ?? undefined },
        { name: "password", label: "Password", type: "password" },
        { name: "options", label: "Options", type: "json", example: '{"max_connections": 2}' },
      ],
      call: (values) => call("alter_source", name, values),
    }),
    action({
      label: "Drop",
      title: `Drop ${name}`,
      weight: "danger",
      fields: [{ name: "cascade", label: "Drop its streams too", type: "checkbox", help: "Their tables stay." }],
      call: (values) => call("drop_source", name, values),
    }),
  );
}

/** @returns {HTMLElement} */
function apply() {
  /** @param {Outcome} outcome @returns {unknown} */
  const then = ({ items = [] }) =>
    dialog("What the file changes", (close) =>
      h(
        "div",
        { class: "stack" },
        table("Streams of the file", items, [
          ["Stream", (row) => row.stream],
          ["Action", (row) => row.action, "tight"],
          ["Detail", (row) => row.detail],
        ]),
        h("div", { class: "buttons end" }, button("Close", close)),
      ),
    );
  return action({
    label: "Apply a file",
    title: "Apply a replication file",
    fields: [
      { name: "yaml", label: "The file", type: "lines", required: true },
      { name: "source", label: "Source", help: "In place of the one that the file names." },
      { name: "dry_run", label: "Only show what would change", type: "checkbox" },
    ],
    call: (values) => call("apply", undefined, values),
    then,
  });
}

/** @param {Source[]} list @returns {Child} */
function draw(list) {
  if (list.length === 0) return nothing("There are no sources yet.");
  return list.map((source) => {
    const words = h("div", {}, h("h2", {}, source.name), h("p", { class: "quiet" }, `${source.url}, owned by ${source.owner}`));
    return h("div", { class: "card heading", "data-key": source.name }, words, actions(source));
  });
}

/** @type {View} */
export function sources(root, signal) {
  const add = h("a", { class: "button primary", href: "#/add" }, "Add a source");
  replace(root, heading("Sources", null, apply(), add), live(signal, () => all("sources"), draw, () => 15).element);
}
