// What the engine is told about where it runs. Rust decides what follows from it.

import { host } from "#host";
import { OncehookError, rethrow } from "./errors.js";
import { type SqlStore, sqlite } from "./stores.js";

type Netlify = { context?: { deploy?: { context?: string; id?: string } } | null };

function netlify(): Netlify | undefined {
  return (globalThis as { Netlify?: Netlify }).Netlify;
}

/** Netlify tells a function which deployment it is only inside a request. */
export function isDeploymentUnknown(): boolean {
  return netlify() !== undefined && !netlify()?.context?.deploy;
}

/** The environment. Netlify sets its variables only during a build, so they are filled in; unknown counts as a preview. */
export function variables(): Record<string, string | undefined> {
  if (!netlify()) return process.env;
  const { context, id } = netlify()?.context?.deploy ?? {};
  const CONTEXT = context === "production" ? context : "deploy-preview";
  return { ...process.env, NETLIFY: "true", CONTEXT, DEPLOY_ID: id };
}

/** SQLite, unless its file would vanish with the instance. `choices` names the stores to use then. */
export async function defaultStore(choices: string): Promise<SqlStore> {
  if (host.edge) {
    throw new OncehookError("setup", `There is no lasting disk on Edge, so there is no default store. ${choices}`);
  }
  const native = await host.native("sqlite()");
  try {
    return sqlite(native.defaultDatabase(JSON.stringify(variables()), choices));
  } catch (error) {
    rethrow(error);
  }
}

/** The file from which `callee` is being called. When it was saved tells one build of a plain Node app from the next. */
export function callerOf(callee: (...given: never[]) => unknown): string | undefined {
  const [format, holder] = [Error.prepareStackTrace, {} as { stack?: unknown }];
  if (host.edge) return undefined;
  try {
    Error.prepareStackTrace = (_, frames) => frames[0]?.getFileName();
    Error.captureStackTrace(holder, callee);
    const file = typeof holder.stack === "string" ? holder.stack : undefined;
    return file?.startsWith("file:") ? decodeURIComponent(new URL(file).pathname) : file;
  } finally {
    Error.prepareStackTrace = format;
  }
}
