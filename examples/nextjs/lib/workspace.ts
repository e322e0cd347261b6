// Stands in for the app's sign-in: a browser gets a workspace of its own when it first goes to a checkout.

import { createHash, randomUUID } from "node:crypto";
import { cookies } from "next/headers";

export async function currentWorkspace(): Promise<string | undefined> {
  const session = (await cookies()).get("session")?.value;
  // A workspace's id is sent to the provider, so it must not give the session away.
  return session && `ws_${createHash("sha256").update(session).digest("hex").slice(0, 20)}`;
}

export async function signIn(): Promise<string> {
  const jar = await cookies();
  if (!jar.get("session")?.value)
    jar.set("session", randomUUID(), { httpOnly: true, sameSite: "lax", maxAge: 400 * 86_400 });
  return (await currentWorkspace())!;
}
