// When due jobs run: after requests, on a timer in long-lived processes, and on demand.

import { host } from "#host";
import { describe, OncehookError, warn } from "./errors.js";
import { global, type NativeJob, serverless } from "./host.js";

export interface DrainOptions {
  /** No job starts after this long; those that have started are waited for. The default is ten seconds. */
  budgetMs?: number;
}

/** How the attempts that ended during a drain went. */
export interface Drained {
  succeeded: number;
  failed: number;
}

interface Queue {
  claim(limit: number): Promise<NativeJob[]>;
  upkeep(budgetMs: number): Promise<void>;
  /** Says whether the job succeeded. */
  run(job: NativeJob): Promise<boolean>;
}

const CONCURRENCY = 16;
const BUDGET_MS = 10_000;
const UPKEEP_MS = 1000;
/** How often to look for retries, deadlines, and the work of other instances. */
const LOOK_EVERY_MS = 1000;
const PAUSE_AFTER_ERROR_MS = 5000;
/** The engine stops renewing a lease after this long, so a job that hangs gives up its place too. */
const MAX_RUN_MS = 15 * 60_000;

/** One run of the claiming loop. */
interface Pass {
  deadline: number;
  over: Promise<void>;
}

export class Worker {
  readonly #id: string;
  readonly #queue: Queue;
  readonly #background: boolean;
  readonly #running = new Set<Promise<void>>();
  readonly #ended: Drained = { succeeded: 0, failed: 0 };
  #pass: Pass | undefined;
  #waiting: (() => void)[] = [];
  /** A job may be due that the last claim did not see. */
  #due = false;
  #lookAt = 0;
  #restUntil = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #stopped = false;

  /** Of the workers with one `id`, only the last to start keeps its timer, so a reload leaves none behind. */
  constructor(id: string, background: boolean | undefined, queue: Queue) {
    this.#id = id;
    this.#queue = queue;
    this.#background = background ?? !serverless();
  }

  /** `queued` says that the request made a job due. With nothing due, this only reads the clock. */
  afterRequest(queued: boolean): void {
    this.#startTimer();
    const look = performance.now() >= this.#lookAt;
    if (look) this.#lookAt = performance.now() + LOOK_EVERY_MS;
    if (look || (queued && !this.#nudge())) host.afterResponse(() => this.#quietly(look));
  }

  async drain({ budgetMs = BUDGET_MS }: DrainOptions = {}): Promise<Drained> {
    if (!(budgetMs > 0)) throw new OncehookError("invalid", "`budgetMs` must be a number above zero");
    const [before, deadline] = [{ ...this.#ended }, performance.now() + budgetMs];
    this.#startTimer();
    await this.#queue.upkeep(Math.min(budgetMs / 2, BUDGET_MS));
    do await this.#work(deadline);
    while (this.#due && !this.#stopped && performance.now() < deadline);
    return { succeeded: this.#ended.succeeded - before.succeeded, failed: this.#ended.failed - before.failed };
  }

  /** Takes no more jobs, and waits for those that are running. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#stopTimer();
    this.#signal();
    await Promise.allSettled([this.#pass?.over, ...this.#running]);
  }

  #startTimer(): void {
    if (this.#timer || !this.#background || this.#stopped) return;
    const timers = global("timers", () => new Map<string, () => void>());
    timers.get(this.#id)?.();
    const look = () => {
      if (performance.now() < this.#restUntil) return;
      // Requests leave the looking to the timer.
      this.#lookAt = performance.now() + 2 * LOOK_EVERY_MS;
      void this.#quietly(true);
    };
    this.#timer = setInterval(look, LOOK_EVERY_MS).unref();
    this.#stopTimer = () => {
      clearInterval(this.#timer);
      if (timers.get(this.#id) === this.#stopTimer) timers.delete(this.#id);
    };
    timers.set(this.#id, this.#stopTimer);
  }

  #stopTimer = () => {};

  /** Work that nobody awaits, so its errors go to the log. */
  async #quietly(upkeep: boolean): Promise<void> {
    const failed = (what: string) => (error: unknown) => {
      this.#restUntil = performance.now() + PAUSE_AFTER_ERROR_MS;
      if (!this.#stopped) warn(`could not ${what}: ${describe(error)}`);
    };
    if (upkeep && !this.#stopped) await this.#queue.upkeep(UPKEEP_MS).catch(failed("do the upkeep"));
    await this.#work(performance.now() + BUDGET_MS).catch(failed("look for jobs"));
  }

  /** Has the pass that is under way look again, if there is one with time left. */
  #nudge(): Pass | undefined {
    this.#due = true;
    this.#signal();
    return this.#pass && performance.now() < this.#pass.deadline ? this.#pass : undefined;
  }

  #work(deadline: number): Promise<void> {
    const current = this.#nudge();
    if (current) return current.over;
    const pass: Pass = { deadline, over: Promise.resolve() };
    this.#pass = pass;
    pass.over = this.#claimUntilDone(pass);
    return pass.over;
  }

  /** Claims only as many jobs as it can start at once, so that none waits under a lease. */
  async #claimUntilDone(pass: Pass): Promise<void> {
    try {
      while (!this.#stopped && performance.now() < pass.deadline) {
        const free = CONCURRENCY - this.#running.size;
        if (this.#due && free > 0) {
          this.#due = false;
          for (const job of await this.#queue.claim(free)) this.#start(job);
        } else if (this.#running.size > 0) {
          await new Promise<void>((resolve) => this.#waiting.push(resolve));
        } else {
          break;
        }
      }
    } finally {
      if (this.#pass === pass) this.#pass = undefined;
      await Promise.all(this.#running);
    }
  }

  #start(job: NativeJob): void {
    const ended = new Promise<boolean>((resolve) => {
      const timer = setTimeout(resolve, MAX_RUN_MS, false).unref();
      const run = this.#queue.run(job).catch(() => false);
      run.then(resolve).then(() => clearTimeout(timer));
    });
    const running = ended.then((succeeded) => {
      this.#ended[succeeded ? "succeeded" : "failed"] += 1;
      this.#running.delete(running);
      // It may have queued a task, or held back the next notice.
      this.#nudge();
    });
    this.#running.add(running);
  }

  #signal(): void {
    for (const resume of this.#waiting.splice(0)) resume();
  }
}
