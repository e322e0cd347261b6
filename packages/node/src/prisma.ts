import { customTransaction, type Transactional } from "./transactions.js";

/** What is used of a `PrismaClient`. */
export interface PrismaLike {
  $transaction(work: never, options?: never): Promise<unknown>;
  $queryRawUnsafe(text: string, ...values: string[]): PromiseLike<unknown>;
}

/** A client inside a transaction. */
export type PrismaTx<Client> = Omit<Client, "$connect" | "$disconnect" | "$on" | "$transaction" | "$use" | "$extends">;

/** Passed to `$transaction`. Prisma's own defaults apply: it rolls a transaction back after five seconds. */
export interface PrismaTransactionOptions {
  maxWait?: number;
  timeout?: number;
  isolationLevel?: "ReadUncommitted" | "ReadCommitted" | "RepeatableRead" | "Serializable";
}

/** Transactions with Prisma, on the Postgres database that `postgres()` uses. */
export function prismaTransaction<Client extends PrismaLike>(
  prisma: Client,
  options?: PrismaTransactionOptions,
): Transactional<PrismaTx<Client>> {
  return customTransaction({
    transaction: (work) => prisma.$transaction(work as never, options as never),
    query: async (tx, text, values) => (await (tx as PrismaLike).$queryRawUnsafe(text, ...values)) as unknown[],
  });
}
