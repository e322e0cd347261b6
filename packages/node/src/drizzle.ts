import { entityKind, sql } from "drizzle-orm";
import { OncehookError } from "./errors.js";
import { customTransaction, type Transactional } from "./transactions.js";

/** What is used of a Drizzle transaction. */
export interface DrizzleTx {
  execute(query: never): PromiseLike<unknown>;
}

/** The drivers that send each statement as an HTTP request of its own, by Drizzle's names for their sessions. */
const WITHOUT_TRANSACTIONS = new Map([
  ["NeonHttpSession", "neon-http"],
  ["PgRemoteSession", "pg-proxy"],
  ["XataHttpSession", "xata-http"],
]);

function checkDriver(db: object): void {
  // Not `db.session`, which would open a database that the app keeps behind a lazy proxy, during its build.
  const session = Object.getOwnPropertyDescriptor(db ?? {}, "session")?.value;
  const driver = WITHOUT_TRANSACTIONS.get(session?.constructor?.[entityKind]);
  if (!driver) return;
  throw new OncehookError(
    "setup",
    `drizzle-orm/${driver} has no transactions. Give drizzleTransaction() a database made with ` +
      "drizzle-orm/node-postgres, or on Neon with drizzle-orm/neon-serverless. The rest of the app can keep its driver.",
  );
}

/**
 * Transactions with Drizzle, on the Postgres database that `postgres()` uses. `config` is passed to Drizzle.
 * It throws at once for a driver that has no transactions, such as `neon-http`.
 */
export function drizzleTransaction<Tx extends DrizzleTx, Config>(
  db: { transaction(work: (tx: Tx) => Promise<void>, config?: Config): Promise<unknown> },
  config?: NoInfer<Config>,
): Transactional<Tx> {
  checkDriver(db);
  return customTransaction<Tx>({
    transaction: (work) => db.transaction(work, config),
    async query(tx, text, values) {
      const parts = text.split(/\$\d+/);
      const found = await tx.execute(sql(Object.assign(parts, { raw: parts }), ...values) as never);
      // postgres.js gives the rows themselves, and the other drivers a result that holds them.
      return Array.isArray(found) ? found : (found as { rows: unknown[] }).rows;
    },
  });
}
