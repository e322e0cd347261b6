// The native engine on a SQL store, with the app's handlers for its jobs.

import { host } from "#host";
import { Arrivals } from "./arrivals.js";
import { describe, logError, OncehookError, result, rethrow, warn } from "./errors.js";
import {
  type Context,
  checkReturned,
  type EventHead,
  type Handler,
  RUN,
  type Run,
  text,
  toEvent,
  type WebhookEvent,
} from "./handlers.js";
import { env, type Native, type NativeEngine, type NativeJob, within } from "./host.js";
import { type Incoming, json, type Outgoing, outgoing, type Reply, readBody } from "./http.js";
import type { NoticeContext } from "./ledger.js";
import type { Mode, Untyped } from "./providers.js";
import type { SqlStore } from "./stores.js";
import { type Drained, type DrainOptions, Worker } from "./worker.js";

/** Options that only a SQL store has use for. */
export interface SqlOptions {
  /** The pauses between the attempts of a failed handler or task. The default spans three days. */
  retryMs?: readonly number[];
  /** Drops the payloads of processed events after this long. By default they are kept. */
  retentionMs?: number;
  /** The bearer token of the API and the drain. The default is `ONCEHOOK_API_TOKEN`, else one kept in the database. */
  apiToken?: string | undefined;
  /**
   * Whether to look for due jobs each second, from the first request on. It never keeps the process alive. The default
   * is true, except on serverless platforms. Jobs are also drained after requests, whatever this says.
   */
  background?: boolean;
}

export interface CommonOptions {
  /** `test` also handles the test events that reach live endpoints, and makes test purchases count. The default is `live`. */
  mode?: Mode;
  /** How long the claim of a process that died blocks the retry. The default is 60 seconds. */
  leaseMs?: number;
}

export interface Handlers {
  /** By source, then by type or `*`. */
  events: Map<string, Map<string, Handler<WebhookEvent>>>;
  notices: Map<string, Handler<Untyped, NoticeContext>>;
  tasks: Map<string, Handler<Untyped>>;
}

export type Settings = SqlOptions & { sources: Record<string, object> };

interface Description extends Context {
  event: EventHead | null;
  task: string | null;
}

/** The API's bodies are small objects and forms. */
const MAX_API_BODY = 1 << 20;
/** How long `close` waits for requests and jobs. */
const GRACE_MS = 10_000;

export class Engine {
  readonly #native: Native;
  readonly #engine: NativeEngine;
  readonly #arrivals: Arrivals;
  readonly #handlers: Handlers;
  readonly #postgres: boolean;
  readonly #worker: Worker;
  /** The webhooks that are not answered yet. */
  #requests = 0;
  #allAnswered: (() => void) | undefined;
  /** The database's URL. */
  readonly store: () => string;

  static async open(store: SqlStore, settings: Settings, handlers: Handlers): Promise<Engine> {
    const native = await host.native(`${store.kind}()`);
    try {
      return new Engine(native, store.url(), settings, handlers);
    } catch (error) {
      rethrow(error);
    }
  }

  private constructor(native: Native, database: string, { background, ...settings }: Settings, handlers: Handlers) {
    const options = {
      ...settings,
      database,
      events: Object.fromEntries([...handlers.events].map(([source, types]) => [source, [...types.keys()]])),
      on: [...handlers.notices.keys()],
      tasks: [...handlers.tasks.keys()],
      apiToken: settings.apiToken ?? env("ONCEHOOK_API_TOKEN"),
      cronSecret: env("CRON_SECRET"),
    };
    const engine = new native.Engine(JSON.stringify(options));
    this.#native = native;
    this.#engine = engine;
    this.#arrivals = new Arrivals(engine);
    this.#handlers = handlers;
    this.#postgres = /^postgres/i.test(database);
    this.store = () => database;
    // A database has one ledger, whatever its sources are after a reload.
    const role = "products" in settings ? "the ledger" : Object.keys(settings.sources).join();
    this.#worker = new Worker(`${role} ${database}`, background, {
      claim: (limit) => this.#logged(engine.claim(limit)),
      upkeep: (budgetMs) => this.#logged(engine.upkeep(budgetMs)),
      run: async (job) => (await this.#run(job, job.body())).status === 200,
    });
  }

  /** Answers a webhook, running its handler if it has one. */
  async receive(source: string, request: Incoming): Promise<Reply> {
    this.#requests += 1;
    try {
      const body = await readBody(this.#native, request, this.#engine.maxBody(source));
      if ("status" in body) return body;
      const begun = await this.#arrivals.begin(source, request, body);
      const reply: Reply = typeof begun === "string" ? JSON.parse(begun) : await this.#run(begun, body.bytes, true);
      if (reply.status !== 200) this.#log();
      // A request that anyone could have sent starts no work.
      if (reply.status === 200 || reply.status === 500) this.#afterWrite();
      return reply;
    } catch (error) {
      rethrow(error);
    } finally {
      this.#requests -= 1;
      if (this.#requests === 0) this.#allAnswered?.();
    }
  }

  async ledger<T>(mode: Mode | undefined, call: object, writes = false): Promise<T> {
    const called = async () => this.#engine.ledger(JSON.stringify({ mode, call }));
    const value = result<T>(await this.#logged(called()));
    if (writes) this.#afterWrite();
    return value;
  }

  /** Passes a request to the API and the dashboard. */
  async route(request: Incoming, prefix: string, target: string): Promise<Outgoing> {
    const body = await readBody(this.#native, request, MAX_API_BODY);
    if ("status" in body) return outgoing(body);
    if (body.size > MAX_API_BODY)
      return json(413, { error: { code: "too_large", message: "The body is over 1 MiB." } });
    const { method, headers } = request;
    const answer = await this.#logged(
      this.#engine.route(JSON.stringify({ method, headers, prefix, target }), body.bytes),
    );
    if (method !== "GET" && method !== "HEAD" && answer.status < 400) this.#worker.afterRequest(true);
    return { ...answer, headers: JSON.parse(answer.headers) };
  }

  /** Drains for a caller with the cron secret or the API token. */
  async cron(request: Incoming): Promise<Outgoing> {
    const refusal = await this.#logged(this.#engine.refuseDrain(request.headers));
    if (refusal !== null) return outgoing(JSON.parse(refusal));
    try {
      return json(200, await this.drain());
    } catch (error) {
      if (!(error instanceof OncehookError && error.code === "unavailable")) throw error;
      warn(`could not drain: ${error.message}`);
      return json(503, {
        error: { code: "unavailable", message: "The store is unreachable. The app's log has the cause." },
      });
    }
  }

  drain(options?: DrainOptions): Promise<Drained> {
    return this.#worker.drain(options);
  }

  async close(): Promise<void> {
    const answered = new Promise<void>((resolve) => {
      this.#allAnswered = resolve;
      if (this.#requests === 0) resolve();
    });
    await within<unknown>(Promise.all([answered, this.#worker.stop()]), GRACE_MS, () => {});
    await this.#logged(this.#engine.close());
  }

  #afterWrite(): void {
    this.#worker.afterRequest(this.#handlers.notices.size > 0 && this.#engine.woken());
  }

  async #run(job: NativeJob, body: Uint8Array, inRequest = false): Promise<Reply> {
    const { key, attempt, event, task }: Description = JSON.parse(job.describe());
    const run: Run = { tasks: this.#handlers.tasks, transactional: false, settled: false, queuedTask: false };
    const context = { key, attempt, [RUN]: this.#postgres ? run : undefined };
    let failure: string | undefined;
    try {
      checkReturned(await this.#dispatch(event, task, body, context));
    } catch (error) {
      const what = event ? `${event.source} event ${event.id}` : task ? `task ${task}` : "a notice";
      logError(`the handler failed on ${what} (key ${key}, attempt ${attempt}):`, error);
      failure = describe(error);
    }
    const reply = JSON.parse(await job.finish(run.transactional, run.settled, failure));
    if (inRequest && run.queuedTask) this.#worker.afterRequest(true);
    return reply;
  }

  /** A job that was queued for a handler which has since been removed fails, and so is kept. */
  #dispatch(event: EventHead | null, task: string | null, body: Uint8Array, context: Context): unknown {
    const { events, notices, tasks } = this.#handlers;
    const missing = (name: string): never => {
      throw new OncehookError("setup", `no handler is set for ${JSON.stringify(name)} any more`);
    };
    if (event) {
      const types = events.get(event.source);
      return (types?.get(event.type) ?? types?.get("*") ?? missing(event.type))(toEvent(event, body), context);
    }
    const payload = JSON.parse(text(body));
    if (task !== null) return (tasks.get(task) ?? missing(task))(payload, context);
    const { data, ...notice } = payload;
    return (notices.get(notice.type) ?? missing(notice.type))(data, { ...context, ...notice });
  }

  #logged<T>(call: Promise<T>): Promise<T> {
    return call.catch(rethrow).finally(() => this.#log());
  }

  #log(): void {
    this.#native.takeWarnings().forEach(warn);
  }
}
