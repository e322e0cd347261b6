import Link from "next/link";
import { billing } from "@/lib/billing";
import { currentWorkspace } from "@/lib/workspace";

export default async function Studio() {
  const workspace = await currentWorkspace();
  if (!workspace || !(await billing.has(workspace, "pro"))) {
    return (
      <>
        <h1>The studio is locked</h1>
        <p>
          It comes with <Link href="/">either plan</Link>.
        </p>
      </>
    );
  }
  return (
    <>
      <h1>The studio</h1>
      <textarea className="card" aria-label="Draft" placeholder="Start writing" rows={10} />
    </>
  );
}
