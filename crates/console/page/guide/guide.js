// The guided path from a source to running streams.

import { h, replace } from "../lib/dom.js";
import { button, failure, heading, nothing } from "../lib/parts.js";
import { chooseSource, testSource } from "./source.js";
import { previewStreams, startStreams } from "./streams.js";
import { pickTables } from "./tables.js";

/** @type {[string, (state: Guide) => Promise<Child>][]} */
const STEPS = [
  ["Source", chooseSource],
  ["Test", testSource],
  ["Tables", pickTables],
  ["Preview", previewStreams],
  ["Start", startStreams],
];

/** @type {View} */
export function guide(root, _signal, source) {
  let step = 0;
  /** @type {Guide} */
  const state = {
    source,
    canFollowLog: false,
    streams: new Map(),
    async go(by) {
      step += by;
      const [title, draw] = STEPS[step];
      const trail = STEPS.map(([name], place) => h("li", { "aria-current": place === step && "step", class: place < step && "done" }, name));
      const body = h("div", { class: "card stack", tabindex: -1, role: "group", "aria-label": title }, nothing("Loading…"));
      replace(root, heading("Add streams", step > 0 && `from ${state.source}`), h("ol", { class: "steps" }, trail), body);
      body.focus({ preventScroll: true });
      /** @param {unknown} error @returns {Child} */
      const recover = (error) => [
        failure(error),
        h("div", { class: "buttons end" }, step > 0 && button("Back", () => state.go(-1)), button("Try again", () => state.go(0))),
      ];
      replace(body, await draw(state).catch(recover));
    },
  };
  root.classList.add("narrow");
  state.go(source ? 1 : 0);
}
