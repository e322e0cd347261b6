// One catch-all route: webhooks, the drain, and everything that the admin router serves.

import type { Engine } from "./engine.js";
import { type Incoming, locate, type Outgoing, outgoing } from "./http.js";

/** The first segments of the paths that are served. */
const ROOTS = /\/(?:webhooks|drain|v1|dashboard|metrics|healthz|readyz)(?:\/|$)/;
const WEBHOOK = /^\/webhooks\/([^/]+)$/;

/** Where the route is mounted: before the catch-all's segments, else at `basePath`, else before the first known root. */
async function findPrefix(path: string, context: unknown, basePath: string | undefined): Promise<string> {
  const params = await (context as { params?: unknown } | undefined)?.params;
  const caught = Object.values(params ?? {}).find(Array.isArray);
  if (caught) return path.split("/").slice(0, -caught.length).join("/");
  if (basePath !== undefined) return `${path}/`.startsWith(`${basePath}/`) ? basePath : "";
  return path.slice(0, ROOTS.exec(path)?.index ?? 0);
}

export interface Mounted {
  engine: Engine;
  basePath: string | undefined;
  /** Called before each webhook. */
  claimNames(prefix: string): void;
}

export async function serveRoutes({ engine, basePath, claimNames }: Mounted, request: Incoming): Promise<Outgoing> {
  const { path, target } = locate(request.url);
  const prefix = await findPrefix(path, request.context, basePath);
  const inner = path.slice(prefix.length);
  const source = WEBHOOK.exec(inner)?.[1];
  if (source !== undefined) {
    claimNames(prefix);
    return outgoing(await engine.receive(source, request));
  }
  return inner === "/drain" ? engine.cron(request) : engine.route(request, prefix, target);
}
