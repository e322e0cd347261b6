// Handlers that run in the app's own Postgres transaction.

import { OncehookError } from "./errors.js";
import { type Context, checkReturned, type Handler, RUN, type Run } from "./handlers.js";

/** What a transactional handler is given, beside its context. */
export interface Transaction<Tx> {
  /** The open transaction. Write through it, and leave its commit and rollback to oncehook. */
  readonly tx: Tx;
  /** Queues a task that runs only if the transaction commits, and gives its key. The payload is JSON, up to 1 MiB. */
  enqueue(task: string, payload?: unknown): Promise<string>;
  /**
   * True for the first transaction that commits with this key. Stripe can send two events for one change: settle on
   * the object, and return early on false. Keys are shared by the database, so name the effect too: `licence:pi_123`.
   */
  settle(key: string): Promise<boolean>;
}

/** Makes a handler whose writes, whose tasks and whose job's settlement commit together or not at all. */
export type Transactional<Tx> = <Input, Given extends Context = Context>(
  handler: (input: Input, context: Given & Transaction<Tx>) => unknown,
) => Handler<Input, Given>;

/** How to use a Postgres client or ORM. */
export interface TransactionAdapter<Tx> {
  /** Runs `work` in a transaction: commits if it resolves, and rolls back and rejects if it rejects. */
  transaction(work: (tx: Tx) => Promise<void>): Promise<unknown>;
  /** Runs a statement with `$1` placeholders, and gives its rows. */
  query(tx: Tx, text: string, values: string[]): Promise<ArrayLike<unknown>>;
}

const MAX_KEY_BYTES = 1024;
const MAX_PAYLOAD_BYTES = 1 << 20;
const encoder = new TextEncoder();

function begin(context: Context): Run {
  const run = (context as { [RUN]?: Run } | undefined)?.[RUN];
  if (!run) {
    const needs = "A transactional handler needs postgres() as its store, on the app's own database";
    throw new OncehookError("setup", `${needs}, and the context that oncehook passed as its second argument.`);
  }
  if (run.settled) throw new OncehookError("invalid", "A handler can commit only one transaction.");
  run.transactional = true;
  return run;
}

function tools<Tx>(tx: Tx, run: Run, query: TransactionAdapter<Tx>["query"]): Transaction<Tx> & { end(): void } {
  let ended = false;
  const select = async <T>(call: string, values: string[]) => {
    if (ended) throw new OncehookError("invalid", "The transaction has ended: await this call inside the handler.");
    return ((await query(tx, `select oncehook.${call} as value`, values))[0] as { value: T }).value;
  };
  return {
    tx,
    async enqueue(task, payload) {
      if (!run.tasks.has(task)) throw new OncehookError("setup", `no task is named "${task}": add it to \`tasks\``);
      const json = JSON.stringify(payload) ?? "null";
      if (encoder.encode(json).length > MAX_PAYLOAD_BYTES) {
        throw new OncehookError("invalid", `the payload of task "${task}" is over 1 MiB: pass an id instead`);
      }
      run.queuedTask = true;
      return select("enqueue($1, $2)", [task, json]);
    },
    async settle(key) {
      if (typeof key !== "string" || key === "" || encoder.encode(key).length > MAX_KEY_BYTES) {
        throw new OncehookError("invalid", `a key to settle must be a string of 1 to ${MAX_KEY_BYTES} bytes`);
      }
      return select("settle($1)", [key]);
    },
    end() {
      ended = true;
    },
  };
}

/** Runs `work` in a transaction, and commits only if that is the first to settle `key`. */
export type Settling<Tx> = (key: string, work: (tx: Tx) => Promise<void>) => Promise<void>;

export function transactional<Tx>(settling: Settling<Tx>, query: TransactionAdapter<Tx>["query"]): Transactional<Tx> {
  return (handler) => async (input, context) => {
    const run = begin(context);
    await settling(context.key, async (tx) => {
      const { end, ...given } = tools(tx, run, query);
      try {
        checkReturned(await handler(input, { ...context, ...given }));
      } finally {
        end();
      }
    });
    run.settled = true;
  };
}

/** Transactions with any Postgres client. `oncehook/pg`, `oncehook/drizzle` and `oncehook/prisma` are ready-made. */
export function customTransaction<Tx>(adapter: TransactionAdapter<Tx>): Transactional<Tx> {
  const query: typeof adapter.query = (tx, text, values) => adapter.query(tx, text, values);
  // Settling comes last, so that a stalled handler cannot block its successor, and a swallowed error shows.
  const settling: Settling<Tx> = async (key, work) => {
    let overtaken = false;
    try {
      await adapter.transaction(async (tx) => {
        await work(tx);
        const [row] = Array.from(await query(tx, "select oncehook.settle($1) as value", [key]));
        overtaken = (row as { value: boolean }).value === false;
        if (overtaken) throw new Error("another attempt has committed this job");
      });
    } catch (error) {
      if (!overtaken) throw error;
    }
  };
  return transactional(settling, query);
}

/**
 * For a handler that opens its own transaction. There it must run `select oncehook.settle(key)`, and commit only if
 * that gives true. It has succeeded only if the key is settled afterwards, whatever it returns or catches.
 */
export function manualTransaction<Input, Given extends Context = Context>(
  handler: Handler<Input, Given>,
): Handler<Input, Given> {
  return (input, context) => {
    const run = begin(context);
    run.queuedTask = run.tasks.size > 0;
    return handler(input, context);
  };
}
