// Forms whose fields are a call's arguments.

import { Problem, parseExactly } from "./api.js";
import { h, replace, update } from "./dom.js";
import { failure, sameInSql, say } from "./parts.js";

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {"text" | "password" | "checkbox" | "lines" | "json" | "list"} [type]
 * @property {string} [value]
 * @property {string} [example]
 * @property {string} [help]
 * @property {boolean} [required]
 * @property {string} [autocomplete]
 */

let lastId = 0;

/** @param {Field} field @returns {HTMLElement} */
export function input({ name, label, type = "text", value, example, help, required, autocomplete }) {
  const id = `field-${++lastId}`;
  const common = { id, name, required, placeholder: example, "aria-describedby": help && `${id}-help` };
  const exact = { spellcheck: "false", autocapitalize: "off" };
  const secrecy = autocomplete ?? (type === "password" ? "new-password" : "off");
  const control =
    type === "lines" || type === "json"
      ? h("textarea", { ...common, ...exact, rows: type === "json" ? 2 : 7 }, value)
      : h("input", { ...common, ...exact, type: type === "list" ? "text" : type, value, autocomplete: secrecy });
  const [title, small] = [h("label", { for: id }, label), help && h("small", { id: `${id}-help` }, help)];
  if (type === "checkbox") return h("div", { class: "field check" }, control, title, small);
  return h("div", { class: "field" }, title, control, small);
}

/** What is filled in. An empty field is left out, so that its default holds. @param {HTMLFormElement} form @param {Field[]} fields @returns {Arguments} */
export function read(form, fields) {
  const data = new FormData(form);
  const filled = fields.flatMap(({ name, label, type }) => {
    const raw = String(data.get(name) ?? "");
    const text = type === "password" || type === "lines" ? raw : raw.trim();
    if (text === "") return [];
    if (type === "checkbox") return [[name, true]];
    if (type === "list") return [[name, text.split(",").map((item) => item.trim())]];
    if (type !== "json") return [[name, text]];
    if (!text.startsWith("{")) throw new Problem({ detail: `"${label}" must be a JSON object, in braces` });
    try {
      return [[name, parseExactly(text)]];
    } catch (cause) {
      throw new Problem({ detail: `"${label}" is not valid JSON`, explanation: /** @type {Error} */ (cause).message });
    }
  });
  return Object.fromEntries(filled);
}

/**
 * A form that shows the SQL of its calls as it is filled in, and what went wrong with the last try.
 * @param {object} parts
 * @param {Child} parts.content
 * @param {(form: HTMLFormElement) => Call[]} parts.calls
 * @param {(calls: Call[], form: HTMLFormElement, report: (done: number) => void) => Promise<unknown>} parts.submit
 * @param {string} parts.confirm The main button's label.
 * @param {boolean} [parts.isDangerous]
 * @param {Child} [parts.back] Another way out.
 * @returns {HTMLFormElement}
 */
export function form({ content, calls, submit, confirm, isDangerous, back }) {
  const [sql, fault] = [h("div"), h("div", { role: "alert" })];
  const main = h("button", { class: isDangerous ? "danger" : "primary" }, confirm);
  const element = h("form", { class: "stack" }, content, sql, fault, h("div", { class: "buttons end" }, back, main));

  element.oninput = () => {
    try {
      const made = calls(element);
      update(sql, made.length > 0 && sameInSql(made));
    } catch (error) {
      // Half-typed JSON is reported when the form is sent.
      if (!(error instanceof Problem)) throw error;
    }
  };
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (main.ariaDisabled) return;
    main.ariaDisabled = "true";
    replace(fault);
    try {
      const made = calls(element);
      await submit(made, element, (done) => replace(main, `${done} of ${made.length} done`));
    } catch (error) {
      replace(fault, failure(error));
      fault.scrollIntoView({ block: "nearest" });
      // It was closed, or left, while the call ran.
      if (!element.isConnected) say(h("p", {}, `"${confirm}" failed`), failure(error));
    }
    replace(main, confirm);
    main.ariaDisabled = null;
  };
  element.dispatchEvent(new Event("input"));
  return element;
}
