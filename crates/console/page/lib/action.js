// Buttons that open a dialog, which shows a call and then makes it.

import { run } from "./api.js";
import { h, replace } from "./dom.js";
import { form, input, read } from "./form.js";
import { changed } from "./live.js";
import { button, failure, link, nothing, notices, sameInSql, say } from "./parts.js";

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {string} title
 * @property {string} [about]
 * @property {import("./form.js").Field[]} [fields]
 * @property {(values: Arguments) => Call} call
 * @property {"primary" | "danger"} [weight]
 * @property {(outcome: Outcome) => unknown} [then]
 */

/** @param {string} title @param {(close: () => void) => Child} content @returns {HTMLDialogElement} */
export function dialog(title, content) {
  /** @type {HTMLDialogElement} */
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() });
  replace(element, h("h2", {}, title), content(() => element.close()));
  document.body.append(element);
  element.showModal();
  return element;
}

/** @param {Action} spec @returns {HTMLElement} */
export function action({ label, title, about, fields = [], call, weight, then }) {
  /** @param {() => void} close @returns {Child} */
  const content = (close) =>
    form({
      content: [about && h("p", {}, about), fields.map(input)],
      calls: (filled) => [call(read(filled, fields))],
      confirm: label,
      isDangerous: weight === "danger",
      back: button("Close", close),
      async submit([made]) {
        const outcome = await run(made);
        close();
        const jobs = outcome.jobs?.slice(0, 10).map((id) => [" ", link("jobs", id)]);
        say(h("p", {}, `${title}: `, jobs ? (jobs.length ? ["queued as job", jobs] : "nothing to do") : "done"), notices(outcome.notices));
        then?.(outcome);
        changed();
      },
    });
  return button(label, () => dialog(title, content), weight === "primary" ? "primary" : undefined);
}

/**
 * A button for a call that changes nothing, and so is made at once.
 * @param {string} label @param {string} title @param {Call[]} calls @param {(signal: AbortSignal) => Promise<Child>} load
 * @returns {HTMLElement}
 */
export function look(label, title, calls, load) {
  return button(label, async () => {
    const result = h("div", { class: "stack", "aria-live": "polite" }, nothing("Loading…"));
    /** @param {() => void} close @returns {Child} */
    const content = (close) =>
      h("div", { class: "stack" }, result, sameInSql(calls), h("div", { class: "buttons end" }, button("Close", close)));
    const [element, looking] = [dialog(title, content), new AbortController()];
    element.classList.add("wide");
    element.addEventListener("close", () => looking.abort());
    replace(result, await load(looking.signal).catch(failure));
  });
}
