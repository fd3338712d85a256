// Transformations and notifications.

import { action } from "../lib/action.js";
import { all } from "../lib/api.js";
import { call } from "../lib/calls.js";
import { h, replace } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, callout, code, facts, heading, link, nothing, section } from "../lib/parts.js";

const STREAMS = "A name, a glob, source:NAME, or a comma list of these.";

/** @returns {Child} */
function adding() {
  return [
    action({
      label: "Add a transformation",
      title: "Add a transformation",
      fields: [
        { name: "name", label: "Name", required: true },
        { name: "sql", label: "SQL", type: "lines", required: true, help: "It runs here in one transaction, as you." },
        { name: "after", label: "After these streams", example: "shop.*", help: STREAMS },
        { name: "schedule", label: "Or on a schedule", example: "1 hour" },
      ],
      call: (values) => call("add_transformation", undefined, values),
    }),
    action({
      label: "Add a notification",
      title: "Add a notification",
      fields: [
        { name: "name", label: "Name", required: true },
        { name: "url", label: "Send to", required: true, example: "mailto:team@example.com", help: "Or the URL of a webhook." },
        { name: "events", label: "Events", type: "list", example: "failed", help: "Of failed, succeeded, recovered, stale and schema_changed." },
        { name: "streams", label: "Streams", example: "*", help: STREAMS },
        { name: "password", label: "SMTP password, or the webhook's signing key", type: "password" },
        { name: "options", label: "Options", type: "json", example: '{"smtp": "smtps://me@mail.example.com", "from": "db@example.com"}' },
      ],
      call: (values) => call("add_notification", undefined, values),
    }),
  ];
}

/** @param {string} kind @param {Health} task @param {Record<string, Child>} known @param {Child} [run] @param {Child} [more] @returns {HTMLElement} */
function card(kind, { name, state, last_success, last_job, last_error, hint, warning }, known, run, more) {
  const drop = action({ label: "Drop", title: `Drop ${name}`, about: "Its jobs go with it.", weight: "danger", call: () => call(`drop_${kind}`, name) });
  return h(
    "div",
    { class: "card stack", "data-key": name },
    h("div", { class: "heading" }, h("h3", {}, name, " ", badge(state)), h("div", { class: "buttons" }, run, drop)),
    h("div", { class: "stack" }, last_error && callout("bad", last_error, { hint }), warning && callout("warn", warning)),
    facts({ ...known, "Last success": when(last_success) ?? "never", "Last job": last_job !== null && link("jobs", last_job) }),
    more,
  );
}

/** @param {Transformation} task @returns {HTMLElement} */
function transformation(task) {
  const run = action({ label: "Run", title: `Run ${task.name}`, call: () => call("run_transformation", task.name) });
  const sql = h("details", {}, h("summary", {}, "Its SQL"), code(task.sql));
  return card("transformation", task, { After: task.after, Schedule: task.schedule }, run, sql);
}

/** @param {Alert} task @returns {HTMLElement} */
function notification(task) {
  return card("notification", task, { "Sends to": task.url, Events: task.events.join(", "), Streams: task.streams });
}

/** @param {[Transformation[], Alert[]]} data @returns {Child} */
function draw([transformations, notifications]) {
  return [
    section("Transformations", transformations.length > 0 ? transformations.map(transformation) : nothing("None.")),
    section("Notifications", notifications.length > 0 ? notifications.map(notification) : nothing("None.")),
  ];
}

/** @type {View} */
export function tasks(root, signal) {
  /** @returns {Promise<[Transformation[], Alert[]]>} */
  const load = () => Promise.all([all("transformations"), all("notifications")]);
  replace(root, heading("Tasks", "SQL that runs after loads, and who is told of trouble", adding()), live(signal, load, draw, () => 3).element);
}
