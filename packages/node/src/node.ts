import type { IncomingMessage, ServerResponse } from "node:http";
import { logError, OncehookError } from "./errors.js";
import { type Incoming, json, type Route, SERVE, type Serve } from "./http.js";

function fromMessage(request: IncomingMessage & { originalUrl?: string }): Incoming {
  return {
    method: request.method ?? "GET",
    // Express cuts its mount path out of `url`.
    url: request.originalUrl ?? request.url ?? "/",
    headers: request.rawHeaders.join("\n"),
    announced: Number(request.headers["content-length"]) || 0,
    bodyUsed: request.readableDidRead || request.readableEnded,
    stream: (take) =>
      new Promise((resolve, reject) => {
        if (request.destroyed) return reject();
        request.on("data", (chunk) => take(chunk) || request.pause());
        request.on("end", resolve).on("error", reject);
      }),
  };
}

/**
 * Serves `webhook()`'s route, its `cron`, or `billing.routes` behind `node:http`, Express or the Pages Router.
 * Put no body parser before it. An error that the route throws is logged, and answered 500.
 */
export function toNodeHandler(
  route: Route | { POST: Route },
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  const serve = ((typeof route === "function" ? route : route?.POST) as { [SERVE]?: Serve } | undefined)?.[SERVE];
  if (!serve) throw new OncehookError("setup", "toNodeHandler() takes what webhook() returns, or billing.routes");
  return async (request, response) => {
    const { status, headers, body } = await serve(fromMessage(request)).catch((error) => {
      logError("a request failed:", error);
      return json(500, { error: { code: "internal", message: "The route failed. The app's log has the cause." } });
    });
    response.statusCode = status;
    for (const [name, value] of headers) response.appendHeader(name, value);
    // The rest of a refused body is not worth reading.
    if (!request.complete && status >= 400) response.setHeader("connection", "close");
    response.end(body);
  };
}
