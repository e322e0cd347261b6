// Handlers that run in the app's own Postgres transaction.

import { OncehookError, rethrow } from "./errors.js";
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

function begin(context: Context): Run {
  const run = (context as { [RUN]?: Run } | undefined)?.[RUN];
  if (!run) {
    const needs = "A transactional handler needs postgres() as its store, on the app's own database";
    throw new OncehookError("setup", `${needs}, and the context that oncehook passed as its second argument.`);
  }
  if (run.outcome === "settled" || run.outcome === "ended")
    throw new OncehookError("invalid", "A handler can commit only one transaction.");
  run.outcome = "committed";
  return run;
}

function tools<Tx>(tx: Tx, run: Run, query: TransactionAdapter<Tx>["query"]): Transaction<Tx> & { end(): void } {
  let ended = false;
  const select = async <T>(call: string, checked: () => string[]) => {
    if (ended) throw new OncehookError("invalid", "The transaction has ended: await this call inside the handler.");
    const values = await Promise.resolve().then(checked).catch(rethrow);
    return ((await query(tx, `select oncehook.${call} as value`, values))[0] as { value: T }).value;
  };
  return {
    tx,
    enqueue: (task, payload) =>
      select("enqueue($1, $2, $3, $4)", () => run.job.task(String(task), JSON.stringify(payload) ?? "null")),
    settle: (key) =>
      select("settle($1)", () => {
        run.job.checkKey(typeof key === "string" ? key : "");
        return [key];
      }),
    end() {
      ended = true;
    },
  };
}

/**
 * Runs `work` in a transaction, and commits only if that is the first to settle `key`. `work` gives the arguments of
 * `oncehook.end_job`, and the result is what that said.
 */
export type Settling<Tx> = (key: string, work: (tx: Tx) => Promise<string[]>) => Promise<boolean>;

export function transactional<Tx>(settling: Settling<Tx>, query: TransactionAdapter<Tx>["query"]): Transactional<Tx> {
  return (handler) => async (input, context) => {
    const run = begin(context);
    const ended = await settling(context.key, async (tx) => {
      const { end, ...given } = tools(tx, run, query);
      try {
        checkReturned(await handler(input, { ...context, ...given }));
      } finally {
        end();
      }
      return run.job.endArguments();
    });
    run.outcome = ended ? "ended" : "settled";
  };
}

/** Transactions with any Postgres client. `oncehook/pg`, `oncehook/drizzle` and `oncehook/prisma` are ready-made. */
export function customTransaction<Tx>(adapter: TransactionAdapter<Tx>): Transactional<Tx> {
  const query: typeof adapter.query = (tx, text, values) => adapter.query(tx, text, values);
  // Settling comes last, so that a stalled handler cannot block its successor, and a swallowed error shows.
  const settling: Settling<Tx> = async (key, work) => {
    const text =
      "select oncehook.settle($1) as first, oncehook.end_job($2::text::bigint, $3, $4::text::bigint) as ended";
    let result: { first: boolean; ended: boolean } | undefined;
    try {
      await adapter.transaction(async (tx) => {
        [result] = Array.from(await query(tx, text, [key, ...(await work(tx))])) as (typeof result)[];
        if (!result?.first) throw new Error("another attempt has committed this job");
      });
    } catch (error) {
      if (result?.first !== false) throw error;
    }
    return result?.first === true && result.ended;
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
    begin(context).job.expectAnyTask();
    return handler(input, context);
  };
}
