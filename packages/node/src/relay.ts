// The line of transactions that wait for a pool. One that commits can begin the next in the same round trip, and pass
// its client on.

/** Each that is passed a client leaves a needless request in the pool's queue, which clears when a client returns. */
const MAX_IN_A_ROW = 32;

export interface Turn<Client> {
  readonly client: Client;
  /** How many transactions came before it on this client. If any did, this one has begun. */
  readonly earlier: number;
}

interface Pool<Client> {
  connect(): Promise<Client>;
  readonly waitingCount?: number;
}

export class Relay<Client extends { release(): void }> {
  readonly #pool: Pool<Client>;
  readonly #waiting = new Set<(turn: Turn<Client>) => void>();
  /** The turns whose client is to be passed on. */
  readonly #offered = new Set<Turn<Client>>();
  /** Requests that the pool has not answered. */
  #asked = 0;

  constructor(pool: Pool<Client>) {
    this.#pool = pool;
  }

  /** Gives a client from the pool or from an earlier transaction, whichever comes first. */
  take(): Promise<Turn<Client>> {
    return new Promise((resolve, reject) => {
      const stillWaits = () => {
        this.#asked -= 1;
        return this.#waiting.delete(resolve);
      };
      this.#pool.connect().then(
        (client) => (stillWaits() ? resolve({ client, earlier: 0 }) : client.release()),
        (error) => stillWaits() && reject(error),
      );
      this.#asked += 1;
      this.#waiting.add(resolve);
    });
  }

  /** Says whether to begin another transaction after this one: never while the app's own queries wait for the pool. */
  offer(turn: Turn<Client>): boolean {
    const onlyOurs = (this.#pool.waitingCount ?? Number.POSITIVE_INFINITY) <= this.#asked;
    const wanted = onlyOurs && this.#waiting.size > this.#offered.size && turn.earlier + 1 < MAX_IN_A_ROW;
    if (wanted) this.#offered.add(turn);
    return wanted;
  }

  /** Gives the client to the first in line, and says whether anyone still is. */
  pass({ client, earlier }: Turn<Client>): boolean {
    const [first] = this.#waiting;
    first?.({ client, earlier: earlier + 1 });
    return first !== undefined && this.#waiting.delete(first);
  }

  end(turn: Turn<Client>): void {
    this.#offered.delete(turn);
  }
}
