// Requests and responses in the plain form that Rust takes, so that `node:http` need not build a `Request`.

import { OncehookError } from "./errors.js";
import { type Core, call, NO_BODY } from "./host.js";

export interface Incoming {
  readonly method: string;
  /** A whole URL, or only its path and query. */
  readonly url: string;
  /** Names and values on alternate lines. */
  readonly headers: string;
  /** `Content-Length`, or 0. */
  readonly announced: number;
  readonly bodyUsed: boolean;
  /** What the framework passes after the request. */
  readonly context?: unknown;
  /** Passes on the body's chunks until `take` returns false, and rejects if the body is cut short. */
  stream(take: (chunk: Uint8Array) => boolean): Promise<void>;
}

export interface Outgoing {
  readonly status: number;
  readonly headers: [string, string][];
  readonly body: string | Uint8Array;
}

/** `oncehook_core::Reply`. */
export interface Reply {
  status: number;
  retryAfter: number | null;
  contentType: string;
  body: string;
}

export function outgoing({ status, retryAfter, contentType, body }: Reply): Outgoing {
  const headers: [string, string][] = [["content-type", contentType]];
  if (retryAfter !== null) headers.push(["retry-after", String(retryAfter)]);
  if (status === 405) headers.push(["allow", "POST"]);
  return { status, headers, body };
}

export function json(status: number, value: unknown): Outgoing {
  const headers: [string, string][] = [
    ["content-type", "application/json"],
    ["cache-control", "no-store"],
  ];
  return { status, headers, body: JSON.stringify(value) };
}

/** The path with no slash at its end, and the path and query as they came. */
export function locate(url: string): { path: string; target: string } {
  const [, path = "", query = ""] = /^(?:https?:\/\/[^/?#]*)?([^?#]*)(\?[^#]*)?/i.exec(url) ?? [];
  return { path: path.endsWith("/") ? path.slice(0, -1) : path, target: (path || "/") + query };
}

/** A body, or only its size if that is over the limit. */
export interface Body {
  bytes: Uint8Array;
  size: number;
}

let bodyLimits: { timeoutMs: number; small: number; allLarge: number } | undefined;
/** What the large bodies that are still arriving hold together. */
let largeBytes = 0;

function join(chunks: Uint8Array[], size: number): Uint8Array {
  if (chunks.length <= 1) return chunks[0] ?? NO_BODY;
  const bytes = new Uint8Array(size);
  let at = 0;
  for (const chunk of chunks) {
    bytes.set(chunk, at);
    at += chunk.length;
  }
  return bytes;
}

/** Reads the body within limits of size, time and memory, or gives the reply that says why not. */
export function readBody(core: Core, request: Incoming, limit: number): Promise<Body | Reply> | Body {
  if (request.bodyUsed) {
    throw new OncehookError(
      "body_used",
      "The request's body was already read, and a signature is checked against its raw bytes. " +
        "Pass the request on untouched, with no body parser before it, or read request.clone() instead.",
    );
  }
  if (request.announced > limit) return { bytes: NO_BODY, size: request.announced };
  bodyLimits ??= call<NonNullable<typeof bodyLimits>>(core, "bodyLimits");
  const { timeoutMs, small, allLarge } = bodyLimits;
  return new Promise((resolve) => {
    const chunks: Uint8Array[] = [];
    let [size, held, over] = [0, 0, false];
    const end = (outcome: Body | "slow" | "cut" | "crowded") => {
      if (over) return;
      over = true;
      clearTimeout(timer);
      largeBytes -= held;
      chunks.length = 0;
      resolve(typeof outcome === "string" ? call<Reply>(core, { unread: outcome }) : outcome);
    };
    const timer = setTimeout(end, timeoutMs, "slow");
    const take = (chunk: Uint8Array) => {
      if (over) return false;
      chunks.push(chunk);
      size += chunk.length;
      if (size > small) [largeBytes, held] = [largeBytes + size - held, size];
      if (size > limit) end({ bytes: NO_BODY, size });
      else if (held > 0 && largeBytes > Math.max(held, allLarge)) end("crowded");
      return !over;
    };
    request.stream(take).then(
      () => over || end({ bytes: join(chunks, size), size }),
      () => end("cut"),
    );
  });
}

function fromRequest(request: Request, context: unknown): Incoming {
  const { headers, body } = request;
  let lines = "";
  headers.forEach((value, name) => {
    lines += `${name}\n${value}\n`;
  });
  return {
    method: request.method,
    url: request.url,
    headers: lines,
    announced: Number(headers.get("content-length")) || 0,
    bodyUsed: request.bodyUsed || body?.locked === true,
    context,
    async stream(take) {
      const reader = body?.getReader();
      // A body that is given up is not cancelled: that would close the connection before the refusal is sent.
      for (let read = await reader?.read(); read && !read.done && take(read.value); ) read = await reader?.read();
    },
  };
}

/** A route handler, as Next.js and other frameworks built on `Request` take it. */
export type Route = (request: Request, context?: unknown) => Promise<Response>;

export type Serve = (request: Incoming) => Promise<Outgoing>;

/** Where a route keeps its `Serve`. */
export const SERVE = Symbol.for("oncehook.serve");

export function route(serve: Serve): Route {
  const handle: Route = async (request, context) => {
    if (typeof request?.headers?.get !== "function") {
      throw new OncehookError("invalid", "A route takes a Request. For node:http or Express, use oncehook/node.");
    }
    const { status, headers, body } = await serve(fromRequest(request, context));
    return new Response(body.length > 0 ? (body as BodyInit) : null, { status, headers });
  };
  return Object.assign(handle, { [SERVE]: serve });
}
