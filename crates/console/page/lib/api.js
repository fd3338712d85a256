// Requests to the console's API.

/** Tells of each answer: `up`, `down` with the cause, or `unknown` where the login is missing or has ended. */
export const connection = new EventTarget();

export class Problem extends Error {
  /** @param {{status?: number, detail: string, explanation?: string, hint?: string, sqlstate?: string}} body */
  constructor(body) {
    super(body.detail);
    this.body = body;
  }

  /** @returns {boolean} */
  get isOutage() {
    return [502, 503, 504].includes(this.body.status ?? 0);
  }
}

/** Keeps each number that a float would spell otherwise as it was written. @param {string} text @returns {unknown} */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

/** @param {string} method @param {string} path @param {Arguments} values @param {AbortSignal} [signal] @returns {Promise<string>} */
export async function request(method, path, values = {}, signal) {
  const given = Object.entries(values).filter(([, value]) => value !== undefined);
  const hasBody = method === "POST" || method === "PATCH";
  const query = hasBody ? "" : String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  /** @type {Problem} */
  let problem;
  try {
    const response = await fetch(`api/v1/${path}${query && "?"}${query}`, {
      method,
      signal,
      headers: { "X-Requested-With": "page", "Content-Type": "application/json" },
      body: hasBody ? JSON.stringify(values) : null,
    });
    const text = await response.text();
    if (response.ok) {
      connection.dispatchEvent(new Event("up"));
      return text;
    }
    const isOurs = response.headers.get("Content-Type") === "application/problem+json";
    problem = new Problem(isOurs ? JSON.parse(text) : { status: response.status, detail: `HTTP ${response.status}` });
  } catch {
    signal?.throwIfAborted();
    problem = new Problem({ status: 502, detail: "the console does not answer" });
  }
  connection.dispatchEvent(problem.isOutage ? new CustomEvent("down", { detail: problem.message }) : new Event("up"));
  if (problem.body.status === 401) connection.dispatchEvent(new Event("unknown"));
  throw problem;
}

/** @template T @param {string} path @param {Arguments} [query] @returns {Promise<T>} */
export async function get(path, query) {
  return JSON.parse(await request("GET", path, query));
}

/** @template T @param {string} path @param {Arguments} [query] @returns {Promise<T[]>} */
export async function all(path, query) {
  return /** @type {List<T>} */ (await get(path, query)).items;
}

/**
 * For lists that hold users' rows.
 * @template T @param {string} path @param {Arguments} [query] @param {AbortSignal} [signal] @returns {Promise<List<T>>}
 */
export async function rows(path, query, signal) {
  return /** @type {List<T>} */ (parseExactly(await request("GET", path, query, signal)));
}

/** @template [T=Outcome] @param {Call} call @returns {Promise<T>} */
export async function run(call) {
  return JSON.parse(await request(call.method, call.path, call.arguments));
}

/** @param {string} collection @param {string | number} name @param {string} [part] @returns {string} */
export function pathOf(collection, name, part) {
  return `${collection}/${encodeURIComponent(name)}${part ? `/${part}` : ""}`;
}
