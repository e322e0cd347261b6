import { OncehookError } from "./errors.js";
import { type Settling, type Transactional, transactional } from "./transactions.js";

/** What is used of node-postgres's `PoolClient`. */
export interface PgClient {
  query(text: string, values?: string[]): Promise<{ rows: unknown[] }>;
  escapeLiteral(text: string): string;
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
  release(destroy?: boolean): void;
}

/** What is used of node-postgres's `Pool`. TypeScript infers `Client` only if both forms of `connect` are listed. */
export interface PgPool<Client> {
  connect(): Promise<Client>;
  connect(callback: never): void;
}

const NO_TRANSACTION = "25P01";
const UNIQUE_VIOLATION = "23505";

function isOvertaken(error: unknown): boolean {
  const { code, schema, table } = Object(error);
  return code === UNIQUE_VIOLATION && schema === "oncehook" && table === "settled";
}

/**
 * Transactions with node-postgres, on a pool for the database that `postgres()` uses.
 *
 * @example
 * const transaction = pgTransaction(pool);
 * webhook({ provider, idempotency: postgres(), handler: transaction(async (event, { tx }) => tx.query("…")) });
 */
export function pgTransaction<Client extends PgClient>(pool: PgPool<Client>): Transactional<Client> {
  const settling: Settling<Client> = async (key, work) => {
    const client = await pool.connect();
    let broken = false;
    // With no listener, a connection lost between two queries would end the process.
    const lose = () => {
      broken = true;
    };
    client.on("error", lose);
    try {
      await client.query("begin");
      const [settled, ...end] = [key, ...(await work(client))].map((text) => client.escapeLiteral(text));
      // Settling and the commit in one round trip: a key that is settled already fails the insert.
      // The savepoint fails if the handler has ended the transaction, whose writes may then be lost.
      const results: unknown = await client.query(
        `insert into oncehook.settled values (${settled}); select oncehook.end_job(${end.join()}) as ended;
        savepoint oncehook; commit`,
      );
      return (results as { rows: { ended: boolean }[] }[])[1]?.rows[0]?.ended === true;
    } catch (error) {
      await client.query("rollback").catch(lose);
      if (Object(error).code === NO_TRANSACTION) {
        throw new OncehookError("invalid", "The handler ended its transaction: leave commit and rollback to oncehook.");
      }
      if (!isOvertaken(error)) throw error;
      return false;
    } finally {
      client.off("error", lose);
      client.release(broken);
    }
  };
  return transactional(settling, async (client, text, values) => (await client.query(text, values)).rows);
}
