import { request } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { form, input, read } from "../lib/form.js";
import { heading } from "../lib/parts.js";

/** @type {import("../lib/form.js").Field[]} */
const FIELDS = [
  { name: "role", label: "Role", required: true, autocomplete: "username" },
  { name: "password", label: "Password", type: "password", autocomplete: "current-password" },
];

/** @param {HTMLElement} root @param {(session: Session) => void} enter @returns {void} */
export function login(root, enter) {
  const fields = form({
    content: FIELDS.map(input),
    calls: () => [],
    confirm: "Log in",
    submit: async (_, filled) => enter(JSON.parse(await request("POST", "session", { password: "", ...read(filled, FIELDS) }))),
  });
  replace(root, h("div", { class: "card login stack" }, heading("Log in", "as a role of this PostgreSQL database"), fields));
  fields.querySelector("input")?.focus();
}
