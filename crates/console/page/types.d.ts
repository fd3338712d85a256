// The API's answers, as far as the page reads them.

type Child = Node | string | number | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>;
type Arguments = Record<string, unknown>;

/** Fills `root`. `signal` ends when the visitor leaves. */
type View = (root: HTMLElement, signal: AbortSignal, name: string) => void;

/** A call of the extension, and the request that makes it. */
interface Call {
  function: string;
  /** The first argument, where the path holds it. */
  subject?: string | number;
  arguments: Arguments;
  method: "GET" | "POST" | "PATCH" | "DELETE";
  path: string;
}

interface Notice { severity: string; message: string; detail: string | null; hint: string | null }
interface List<T> { items: T[]; next: number | null }
interface Outcome { name?: string; jobs?: number[]; cancelled?: boolean; items?: Applied[]; notices?: Notice[] }
interface Session { role: string; database: string; version: string }

interface Health {
  name: string;
  state: string;
  last_success: string | null;
  last_job: number | null;
  last_error: string | null;
  hint: string | null;
  warning: string | null;
}

interface Stream extends Health {
  source: string;
  object: string;
  target: string | null;
  parent: string | null;
  mode: string | null;
  primary_key: string[];
  update_key: string | null;
  deletes: string | null;
  schedule: string | null;
  paused: boolean;
  options: Arguments;
  owner: string;
  cursor: string | null;
  progress: string | null;
  next_run: string | null;
  lag_seconds: number | null;
}

interface Transformation extends Health { sql: string; after: string | null; schedule: string | null }
interface Alert extends Health { url: string | null; events: string[]; streams: string | null }

interface Work {
  state: string;
  attempt: number;
  started_at: string | null;
  finished_at: string | null;
  rows_read: number;
  rows_inserted: number;
  rows_updated: number;
  rows_deleted: number;
  rows_rejected: number;
  values_replaced: number;
  error: string | null;
  error_code: string | null;
}

interface Job extends Work {
  id: number;
  stream: string;
  kind: string;
  full_load: boolean;
  parent: number | null;
  queued_at: string;
  cursor_before: string | null;
  cursor_after: string | null;
  detail: string | null;
  hint: string | null;
}

interface Chunk extends Work { number: number; range_start: string | null; range_end: string | null }
interface Difference { kind: string; key: string | null; repaired: boolean }
interface Reject { rejected_at: string; column_name: string | null; error: string | null; key: string | null; data: unknown }
interface SeenFile { path: string; state: string; rows_read: number | null; loaded_at: string | null; error: string | null }
interface Source { name: string; kind: string | null; url: string | null; owner: string }
interface Check { check_name: string; ok: boolean | null; detail: string | null; hint: string | null }
interface Applied { stream: string | null; action: string; detail: string | null }

interface SchemaChange {
  detected_at: string;
  kind: string;
  column_name: string;
  old_type: string | null;
  new_type: string | null;
  ddl: string | null;
  applied_at: string | null;
}

interface SourceObject {
  object: string;
  estimated_rows: number | null;
  primary_key: string | null;
  update_key: string | null;
}

interface Plan {
  action: string | null;
  query: string | null;
  columns: { name: string; type: string }[] | null;
  ddl: string | null;
  warning: string | null;
}

/** What the guided path has settled so far. */
interface Guide {
  source: string;
  canFollowLog: boolean;
  /** The streams that it has added, each with whether it follows the log. */
  streams: Map<string, boolean>;
  /** Moves on or back by so many steps. */
  go(by: number): void;
}

interface JSON {
  rawJSON(text: string): unknown;
  parse(text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown): unknown;
}
