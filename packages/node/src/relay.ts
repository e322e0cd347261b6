// The line of transactions that wait for a pool. One that commits can begin the next in the same round trip, and pass
// its client on.

/** A client goes back to its pool after this many transactions, so that the app's other queries get their turn. */
const MAX_IN_A_ROW = 8;

export interface Turn<Client> {
  readonly client: Client;
  /** How many transactions came before it on this client. If any did, this one has begun. */
  readonly earlier: number;
}

/** It must be called: with a client whose transaction has begun, or with nothing, to go back in line. */
export type Successor<Client> = (client?: Client) => void;

export class Relay<Client extends { release(): void }> {
  readonly #connect: () => Promise<Client>;
  readonly #waiting = new Set<(turn: Turn<Client> | Promise<Turn<Client>>) => void>();

  constructor(connect: () => Promise<Client>) {
    this.#connect = connect;
  }

  /** Gives a client from the pool or from an earlier transaction, whichever comes first. */
  take(): Promise<Turn<Client>> {
    return new Promise((resolve, reject) => {
      this.#connect().then(
        (client) => (this.#waiting.delete(resolve) ? resolve({ client, earlier: 0 }) : client.release()),
        (error) => this.#waiting.delete(resolve) && reject(error),
      );
      this.#waiting.add(resolve);
    });
  }

  /** Takes the first in line out of it, to follow `turn`. */
  successor({ earlier }: Turn<Client>): Successor<Client> | undefined {
    const [first] = this.#waiting;
    if (!first || earlier + 1 === MAX_IN_A_ROW) return undefined;
    this.#waiting.delete(first);
    return (client) => first(client ? { client, earlier: earlier + 1 } : this.take());
  }
}
