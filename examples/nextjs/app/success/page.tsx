// Anyone can open this page, so it grants nothing. It waits for the webhook, and says what the ledger says.

import Link from "next/link";
import { redirect } from "next/navigation";
import { Suspense } from "react";
import { billing } from "@/lib/billing";
import { currentWorkspace } from "@/lib/workspace";

export default async function Success({ searchParams }: PageProps<"/success">) {
  const workspace = (await currentWorkspace()) ?? redirect("/");
  const entitlement = (await searchParams).plan === "lifetime" ? "lifetime" : "pro";
  return (
    <div role="status">
      <Suspense fallback={<h1 className="waiting">Confirming your payment</h1>}>
        <Outcome workspace={workspace} entitlement={entitlement} />
      </Suspense>
    </div>
  );
}

async function Outcome({ workspace, entitlement }: { workspace: string; entitlement: string }) {
  const { entitlements } = await billing.waitFor(workspace, entitlement, { timeoutMs: 15_000 });
  return entitlements[entitlement] ? (
    <>
      <h1>Thank you. You’re in.</h1>
      <p>
        Open <Link href="/studio">the studio</Link>, or see the purchase in <Link href="/account">your account</Link>.
      </p>
    </>
  ) : (
    <>
      <h1>No payment yet</h1>
      <p>
        Some take longer to confirm, and the studio opens as soon as yours does.{" "}
        <a href={`/success?plan=${entitlement}`}>Check again</a>
      </p>
    </>
  );
}
