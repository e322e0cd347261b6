// Webhooks on a claim store. Rust decides each step, and this file performs it.

import { host } from "#host";
import { describe, logError, rethrow, warn } from "./errors.js";
import { checkReturned, type EventHead, type Handler, toEvent, type WebhookEvent } from "./handlers.js";
import { type Core, call, env, within } from "./host.js";
import { type Body, type Incoming, type Reply, readBody } from "./http.js";
import type { ClaimStore, IdempotencyStore } from "./stores.js";

type Call =
  | { type: "http"; url: string; authorization: string; body: string }
  | { type: "add"; key: string; ttlMs: number }
  | { type: "remove" | "has"; key: string };

type Answer =
  | { type: "ready" | "unsupported" }
  | { type: "http"; status: number; body: string }
  | { type: "flag"; value: boolean }
  | { type: "failed"; cause: string }
  | { type: "handled"; succeeded: boolean };

type Stopped = { reply: Reply; warning?: string | null };

type Step =
  | { type: "call"; call: Call; timeoutMs: number }
  | { type: "sleep"; ms: number }
  | { type: "handle"; renewInMs: number | null }
  | ({ type: "reply" } & Stopped);

type Options = { source: { name: string } };
export type Receive = (request: Incoming) => Promise<Reply>;

const READY: Answer = { type: "ready" };

function flag(method: string, value: unknown): Answer {
  if (typeof value === "boolean") return { type: "flag", value };
  throw new Error(`its ${method}() must return true or false, and returned ${value === null ? null : typeof value}`);
}

async function perform(call: Call, store: IdempotencyStore, timeoutMs: number): Promise<Answer> {
  switch (call.type) {
    case "add":
      return flag("add", await store.add(call.key, call.ttlMs));
    case "has":
      return store.has ? flag("has", await store.has(call.key)) : { type: "unsupported" };
    case "remove":
      await store.remove(call.key);
      return READY;
    case "http": {
      const response = await fetch(call.url, {
        method: "POST",
        headers: { authorization: call.authorization, "content-type": "application/json" },
        body: call.body,
        redirect: "manual",
        signal: AbortSignal.timeout(timeoutMs),
      });
      return { type: "http", status: response.status, body: await response.text() };
    }
  }
}

function callStore(call: Call, store: IdempotencyStore, timeoutMs: number): Promise<Answer> {
  const failed = (cause: unknown): Answer => ({ type: "failed", cause: describe(cause).toWellFormed() });
  return within(perform(call, store, timeoutMs).catch(failed), timeoutMs, () => failed(`no answer in ${timeoutMs} ms`));
}

/** Gives the error's text if the handler failed. */
async function attempt(handler: Handler<WebhookEvent>, event: WebhookEvent): Promise<string | undefined> {
  try {
    checkReturned(await handler(event, { key: `${event.source}:${event.id}`, attempt: 1 }));
    return undefined;
  } catch (error) {
    logError(`the handler failed on ${event.source} event ${event.id}:`, error);
    return describe(error);
  }
}

function head({ method, headers }: Incoming, { size }: Body) {
  return { method, headers, size, nowMs: Date.now(), random: crypto.randomUUID().replaceAll("-", "") };
}

function stop({ source }: Options, { reply, warning }: Stopped): Reply {
  if (warning) warn(`${source.name}: ${warning}`);
  return reply;
}

/** Frees what Rust holds for a route or a memory store that a reload has left behind. */
const abandoned =
  typeof FinalizationRegistry === "undefined" ? undefined : new FinalizationRegistry<() => void>((free) => free());

function freeWith(owner: object, core: Core, handle: number): void {
  abandoned?.register(owner, () => call(core, { free: handle }));
}

const memories = new WeakMap<object, number>();

function storeOptions(core: Core, store: ClaimStore | IdempotencyStore | false): unknown {
  if (store === false) return "off";
  if ("add" in store) return "custom";
  if (store.kind === "memory") {
    if (!memories.has(store)) {
      const handle = call<number>(core, { memory: store.settings() });
      memories.set(store, handle);
      freeWith(store, core, handle);
    }
    return { memory: memories.get(store) };
  }
  const upstash = store.settings();
  if (upstash) return { upstash };
  const variables = call<string[]>(core, "upstashVariables");
  return { upstashEnv: Object.fromEntries(variables.map((name) => [name, env(name)])) };
}

/** For every claim store but Redis. */
export async function openClaims(
  options: Options,
  store: ClaimStore | IdempotencyStore | false,
  handler: Handler<WebhookEvent>,
): Promise<Receive> {
  const core = await host.core();
  const opened = call<{ gate: number; maxBody: number }>(core, {
    open: { ...options, store: storeOptions(core, store) },
  });
  freeWith(opened, core, opened.gate);

  return async (request) => {
    const body = await readBody(core, request, opened.maxBody);
    if ("status" in body) return body;
    const begin = { gate: opened.gate, request: head(request, body) };
    const begun = call<Stopped | { claim: number; event: EventHead; step: Step }>(core, { begin }, body.bytes);
    if ("reply" in begun) return stop(options, begun);

    let { step } = begun;
    let handled: Promise<Answer> | undefined;
    while (step.type !== "reply") {
      let answer = READY;
      if (step.type === "call") {
        answer = await callStore(step.call, store as IdempotencyStore, step.timeoutMs);
      } else if (step.type === "sleep") {
        const { ms } = step;
        await new Promise((resolve) => setTimeout(resolve, ms));
      } else {
        handled ??= attempt(handler, toEvent(begun.event, body.bytes)).then((error) => ({
          type: "handled",
          succeeded: error === undefined,
        }));
        answer = await (step.renewInMs === null ? handled : within(handled, step.renewInMs, () => READY));
      }
      step = call<Step>(core, { next: { claim: begun.claim, answer, nowMs: Date.now() } });
    }
    return stop(options, step);
  };
}

export async function openRedis(options: Options, store: ClaimStore, handler: Handler<WebhookEvent>): Promise<Receive> {
  const native = await host.native("redis()");
  const gate = await (async () =>
    new native.RedisGate(JSON.stringify({ ...options, store: store.settings()?.url })))().catch(rethrow);
  const maxBody = gate.maxBody();

  return async (request) => {
    const body = await readBody(native, request, maxBody);
    if ("status" in body) return body;
    try {
      const job = await gate.begin(JSON.stringify(head(request, body)), body.bytes);
      if (typeof job === "string") return stop(options, JSON.parse(job));
      const error = await attempt(handler, toEvent(JSON.parse(job.describe()).event, body.bytes));
      return JSON.parse(await job.finish("succeeded", error));
    } finally {
      native.takeWarnings().forEach(warn);
    }
  };
}
