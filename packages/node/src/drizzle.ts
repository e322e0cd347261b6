import { sql } from "drizzle-orm";
import { customTransaction, type Transactional } from "./transactions.js";

/** What is used of a Drizzle transaction. */
export interface DrizzleTx {
  execute(query: never): PromiseLike<unknown>;
}

/** Transactions with Drizzle, on the Postgres database that `postgres()` uses. `config` is passed to Drizzle. */
export function drizzleTransaction<Tx extends DrizzleTx, Config>(
  db: { transaction(work: (tx: Tx) => Promise<void>, config?: Config): Promise<unknown> },
  config?: NoInfer<Config>,
): Transactional<Tx> {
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
