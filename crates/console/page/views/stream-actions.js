// What can be done to a stream.

import { action, look } from "../lib/action.js";
import { call } from "../lib/calls.js";
import { sample, sampleCalls } from "./sample.js";

/** The options that have a field of their own. */
const COMMON = [
  { name: "schedule", label: "Schedule", help: "An interval such as 5 minutes, a cron expression, or empty for none." },
  { name: "max_staleness", label: "Stale after", help: "How long after its last success it counts as stale." },
];

/** @param {Stream} stream @returns {HTMLElement} */
function change({ name, options }) {
  const fields = COMMON.map((field) => ({ ...field, value: String(options[field.name] ?? "") }));
  const help = "A JSON merge patch, in which null restores a default.";
  return action({
    label: "Change",
    title: `Change ${name}`,
    fields: [...fields, { name: "options", label: "Other options", type: "json", example: '{"deletes": "hard"}', help }],
    call(values) {
      const edited = fields.filter((field) => (values[field.name] ?? "") !== field.value);
      const patch = Object.fromEntries(edited.map((field) => [field.name, values[field.name] ?? null]));
      return call("alter_stream", name, { options: { ...patch, .../** @type {Arguments} */ (values.options) } });
    },
  });
}

/** @param {Stream} stream @param {boolean} isWildcard @returns {Child} */
export function streamActions(stream, isWildcard) {
  const { name, paused } = stream;
  /** @param {string} made @returns {(values: Arguments) => Call} */
  const calling = (made) => (values) => call(made, name, values);
  return [
    action({
      label: "Sync",
      title: `Sync ${name}`,
      weight: "primary",
      fields: [{ name: "full_load", label: "Read everything, not only what is new", type: "checkbox" }],
      call: calling("start"),
    }),
    action({
      label: "Backfill",
      title: `Backfill ${name}`,
      about: "Reads a range again, in chunks that each commit by themselves. The cursor stays where it is.",
      fields: [
        { name: "range", label: "Range", example: "2024-01-01,2024-12-31", help: "Both ends are included. Either may be empty." },
        { name: "chunk_size", label: "Chunk size", example: "7d", help: "Such as 6h, 7d or 1m, or a width in key values." },
        { name: "key", label: "Key", example: stream.update_key ?? "id", help: "The update key, unless you name another." },
      ],
      call: calling("backfill"),
      then: ({ jobs }) => jobs?.length && location.assign(`#/jobs/${jobs[0]}`),
    }),
    action({
      label: "Verify",
      title: `Verify ${name}`,
      about: "Compares every value with the source.",
      fields: [{ name: "repair", label: "Repair what differs", type: "checkbox" }],
      call: calling("verify"),
      then: ({ jobs }) => jobs?.length && location.assign(`#/jobs/${jobs[0]}`),
    }),
    !isWildcard && look("Preview", `Preview of ${name}`, sampleCalls(name), (signal) => sample(name, signal)),
    paused
      ? action({ label: "Resume", title: `Resume ${name}`, about: "Its schedule holds again.", call: calling("resume") })
      : action({ label: "Pause", title: `Pause ${name}`, about: "Its schedule stops. An open job goes on.", call: calling("pause") }),
    change(stream),
    action({
      label: "Reset",
      title: `Reset the cursor of ${name}`,
      about: "With both fields empty it forgets the cursor, and the next run reads everything.",
      fields: [
        { name: "cursor", label: "Set it to", example: stream.cursor ?? undefined },
        { name: "rewind", label: "Or move it back by", example: "2 days" },
      ],
      call: calling("reset"),
    }),
    action({
      label: "Drop",
      title: `Drop ${name}`,
      about: isWildcard ? "The streams of all its tables go with it, and their cursors and jobs." : "Its cursor and its jobs go with it.",
      weight: "danger",
      fields: [{ name: "drop_target", label: `Drop ${isWildcard ? "its tables" : stream.target} too`, type: "checkbox" }],
      call: calling("drop_stream"),
      then: () => location.assign("#/streams"),
    }),
  ];
}
