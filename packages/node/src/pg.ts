import { OncehookError } from "./errors.js";
import { Relay } from "./relay.js";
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
  readonly waitingCount?: number;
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
  const relay = new Relay<Client>(pool);
  const settling: Settling<Client> = async (key, work) => {
    const turn = await relay.take();
    const { client } = turn;
    let [passed, broken] = [false, false];
    // With no listener, a connection lost between two queries would end the process.
    const lose = () => {
      broken = true;
    };
    client.on("error", lose);
    try {
      if (turn.earlier === 0) await client.query("begin");
      await work(client);
      // `oncehook.settle` and the commit in one round trip: a key that is settled already fails the insert.
      // The savepoint fails if the handler has ended the transaction, whose writes may then be lost.
      const commit = `insert into oncehook.settled values (${client.escapeLiteral(key)}); savepoint oncehook; commit`;
      const another = relay.offer(turn);
      await client.query(another ? `${commit}; begin` : commit);
      passed = another && !broken && relay.pass(turn);
      if (another && !passed) await client.query("rollback").catch(lose);
    } catch (error) {
      await client.query("rollback").catch(lose);
      if (Object(error).code === NO_TRANSACTION) {
        throw new OncehookError("invalid", "The handler ended its transaction: leave commit and rollback to oncehook.");
      }
      if (!isOvertaken(error)) throw error;
    } finally {
      client.off("error", lose);
      relay.end(turn);
      if (!passed) client.release(broken);
    }
  };
  return transactional(settling, async (client, text, values) => (await client.query(text, values)).rows);
}
