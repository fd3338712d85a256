// The last two steps: a look at the streams that were added, and their first run.

import { action } from "../lib/action.js";
import { all, run } from "../lib/api.js";
import { call } from "../lib/calls.js";
import { h, replace } from "../lib/dom.js";
import { form, input, read } from "../lib/form.js";
import { counted } from "../lib/format.js";
import { button, failure, nothing, sameInSql, say } from "../lib/parts.js";
import { sample, sampleCalls } from "../views/sample.js";

/** @param {Guide} guide @returns {Promise<Child>} */
export async function previewStreams(guide) {
  const streams = /** @type {Stream[]} */ (await all("streams", { source: guide.source }));
  const added = guide.streams;
  const wildcards = new Set(streams.map(({ parent }) => parent));
  const tables = streams.filter(({ name, parent }) => added.has(parent ?? name) && !wildcards.has(name));
  const which = h("select", { "aria-label": "Stream" }, tables.map(({ name }) => h("option", { value: name }, name)));
  const shown = h("div", { class: "stack" });

  /** @returns {Promise<void>} */
  async function show() {
    const name = which.value;
    const remove = added.has(name) && action({
      label: "Drop this stream",
      title: `Drop ${name}`,
      weight: "danger",
      call: () => call("drop_stream", name),
      then() {
        added.delete(name);
        guide.go(added.size > 0 ? 0 : -1);
      },
    });
    replace(shown, nothing("Loading…"));
    const content = await sample(name).catch(failure);
    if (name === which.value) replace(shown, content, sameInSql(sampleCalls(name)), h("div", { class: "buttons" }, remove));
  }
  which.onchange = show;
  if (tables.length > 0) await show();
  return [
    h("div", { class: "heading" }, h("h2", {}, "Preview"), which),
    h("p", { class: "quiet" }, `${counted(tables.length, "stream")} added. Nothing is loaded until you start.`),
    shown,
    h("div", { class: "buttons end" }, button("Back", () => guide.go(-1)), button("Continue", () => guide.go(1), "primary")),
  ];
}

/** @param {Guide} guide @returns {Promise<Child>} */
export async function startStreams(guide) {
  const help = "An interval, a cron expression, or empty to run only when asked.";
  const kinds = new Set(guide.streams.values());
  const fields = [
    ...(kinds.has(false) ? [{ name: "scans", label: "Schedule", value: "5 minutes", help }] : []),
    ...(kinds.has(true) ? [{ name: "logs", label: "Schedule for following the log", value: "continuous", help }] : []),
  ];
  return form({
    content: [h("h2", {}, "Start"), fields.map(input)],
    calls(filled) {
      const { scans, logs } = read(filled, fields);
      return [...guide.streams].flatMap(([name, followsLog]) => {
        const schedule = followsLog ? logs : scans;
        return [...(schedule ? [call("alter_stream", name, { options: { schedule } })] : []), call("start", name)];
      });
    },
    back: button("Back", () => guide.go(-1)),
    confirm: "Start",
    async submit(calls, _, report) {
      for (const [place, made] of calls.entries()) await run(made).then(() => report(place + 1));
      say(h("p", {}, `Started ${counted(guide.streams.size, "stream")}.`));
      location.assign("#/streams");
    },
  });
}
