// Runs the jobs that the engine's scheduler hands out: after requests, on a timer in long-lived processes, and on demand.

import { host } from "#host";
import { describe, warn } from "./errors.js";
import { global, type NativeEngine, type NativeJob, type NativePass } from "./host.js";

export interface DrainOptions {
  /** No job starts after this long; those that have started are waited for. The default is ten seconds. */
  budgetMs?: number;
}

/** How the attempts that ended during a drain went. */
export interface Drained {
  succeeded: number;
  failed: number;
}

interface Runner {
  run(job: NativeJob): Promise<unknown>;
  /** Passes the engine's warnings on, and gives its errors their type. */
  logged<T>(call: () => Promise<T>): Promise<T>;
}

export class Worker {
  readonly #id: string;
  readonly #engine: NativeEngine;
  readonly #runner: Runner;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #started = false;

  /** Of the workers with one `id`, only the last to start keeps its timer, so a reload leaves none behind. */
  constructor(id: string, engine: NativeEngine, runner: Runner) {
    this.#id = id;
    this.#engine = engine;
    this.#runner = runner;
  }

  /** Call it after any use of the engine. With nothing due, it only reads the clock. */
  afterUse(): void {
    if (!this.#started) this.#setTimer();
    if (this.#engine.isDue()) host.afterResponse(() => this.#quietly(true));
  }

  drain(options?: DrainOptions): Promise<Drained> {
    return this.#runner.logged(() => this.#work(this.#engine.drain(options?.budgetMs), true));
  }

  /** Work that nobody awaits, so its errors go to the log. */
  async #quietly(wait: boolean): Promise<void> {
    const pass = this.#engine.passIfDue();
    if (!pass) return this.#setTimer();
    const failed = (error: unknown) => warn(`could not look for jobs: ${describe(error)}`);
    await this.#runner.logged(() => this.#work(pass, wait)).catch(failed);
  }

  async #work(pass: NativePass, wait: boolean): Promise<Drained> {
    const taking = (async () => {
      for (let jobs = await pass.next(); jobs.length > 0; jobs = await pass.next()) {
        for (const job of jobs) this.#runner.run(job).catch((error) => warn(describe(error)));
      }
    })();
    await taking.catch(() => {});
    this.#setTimer();
    const drained = await pass.end(wait);
    return taking.then(() => drained);
  }

  #setTimer(): void {
    const owners = global("timers", () => new Map<string, WeakRef<Worker>>());
    const restMs = this.#engine.restMs();
    if (!this.#started && restMs !== null) owners.set(this.#id, new WeakRef(this));
    this.#started = true;
    clearTimeout(this.#timer);
    const look = () => owners.get(this.#id)?.deref() === this && this.#quietly(false);
    if (restMs !== null) this.#timer = setTimeout(look, restMs).unref();
  }
}
