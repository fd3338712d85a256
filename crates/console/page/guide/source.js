// The first two steps: which source, and whether it works.

import { all, run } from "../lib/api.js";
import { call } from "../lib/calls.js";
import { h } from "../lib/dom.js";
import { form, input, read } from "../lib/form.js";
import { button, notices, say } from "../lib/parts.js";
import { checkTable } from "../views/sources.js";

const KINDS = "It begins with mysql://, mariadb://, sqlserver://, postgresql://, file://, s3:// or self://.";

/** @type {import("../lib/form.js").Field[]} */
const FIELDS = [
  { name: "name", label: "Name", required: true, example: "shop", help: "Its tables arrive in a schema of this name." },
  { name: "url", label: "URL", required: true, example: "mysql://reader@db.example.com/shop", help: KINDS },
  { name: "password", label: "Password", type: "password" },
  { name: "options", label: "Options, if any", type: "json", example: '{"connect_timeout": "30 seconds"}' },
];

/** @param {Guide} guide @returns {Promise<Child>} */
export async function chooseSource(guide) {
  /** @param {string} name @returns {void} */
  const choose = (name) => {
    guide.source = name;
    guide.go(1);
  };
  const known = /** @type {Source[]} */ (await all("sources")).map(({ name }) => button(name, () => choose(name)));
  const adding = form({
    content: FIELDS.map(input),
    calls: (filled) => [call("add_source", undefined, read(filled, FIELDS))],
    confirm: "Add and test",
    async submit([made]) {
      const added = await run(made);
      if (added.notices) say(notices(added.notices));
      choose(String(added.name));
    },
  });
  return [
    known.length > 0 && [h("h2", {}, "Use a source that you have"), h("div", { class: "buttons" }, known)],
    h("h2", {}, known.length > 0 ? "Or add one" : "Add a source"),
    adding,
  ];
}

/** @param {Guide} guide @returns {Promise<Child>} */
export async function testSource(guide) {
  const test = call("test_source", guide.source);
  const { items } = /** @type {List<Check>} */ (await run(test));
  const ofLog = items.filter((check) => check.check_name === "log");
  guide.canFollowLog = ofLog.length > 0 && ofLog.every((check) => check.ok);
  const optional = ofLog.some((check) => check.ok === false) && "The optional checks matter only for following the source's log.";
  return form({
    content: [h("h2", {}, "Test the source"), checkTable(items), optional && h("p", { class: "quiet" }, optional)],
    calls: () => [test],
    back: [button("Back", () => guide.go(-1)), button("Test again", () => guide.go(0))],
    confirm: "Pick tables",
    submit: async () => guide.go(1),
  });
}
