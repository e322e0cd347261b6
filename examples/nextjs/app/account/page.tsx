import { billing, mode } from "@/lib/billing";
import { becomeSeller } from "@/lib/checkout";
import { pool } from "@/lib/db";
import { money } from "@/lib/money";
import { currentWorkspace } from "@/lib/workspace";

const NAMES: Record<string, string> = { stripe: "Stripe", lemonsqueezy: "Lemon Squeezy" };

export default async function Account() {
  const workspace = await currentWorkspace();
  const { subscriptions = [], orders = [] } = workspace ? await billing.subject(workspace) : {};
  return (
    <>
      <h1>Your account</h1>
      <div className="cards">
        <section className="card">
          <h2>Purchases</h2>
          {subscriptions.length + orders.length === 0 && <p>None yet.</p>}
          {subscriptions.map(({ provider, id, status }) => (
            <p key={id}>
              Pro, through {NAMES[provider]} <mark>{status}</mark>
            </p>
          ))}
          {orders.map(({ provider, id, status, amount, currency }) => (
            <p key={id}>
              {money(amount, currency)}, through {NAMES[provider]} <mark>{status}</mark>
              {status === "paid" && <Licence provider={provider} order={id} />}
            </p>
          ))}
        </section>
        <section className="card">
          <h2>Selling your templates</h2>
          <Seller workspace={workspace} />
        </section>
      </div>
    </>
  );
}

async function Licence({ provider, order }: { provider: string; order: string }) {
  const { rows } = await pool.query("select key from licences where provider = $1 and order_id = $2", [
    provider,
    order,
  ]);
  return <code>{rows[0]?.key ?? "Your licence is on its way."}</code>;
}

async function Seller({ workspace }: { workspace: string | undefined }) {
  // The ledger is also ordinary SQL views, to query and join.
  const find = "select id from oncehook.accounts where subject = $1 and mode = $2 and connected";
  const found = workspace && (await pool.query<{ id: string }>(find, [workspace, mode])).rows[0];
  const account = found && (await billing.account(found.id));
  if (!account) {
    return (
      <form action={becomeSeller}>
        <p>Get paid through Stripe Connect.</p>
        <button type="submit">Become a seller</button>
      </form>
    );
  }
  const paidOut = Object.entries(account.paid_out).map(([currency, amount]) => money(amount, currency));
  return (
    <>
      <p>
        Charges <mark>{account.charges_enabled ? "enabled" : "not enabled"}</mark>
      </p>
      <p>
        Payouts <mark>{account.payouts_enabled ? "enabled" : "not enabled"}</mark>
      </p>
      <p>Stripe needs: {account.requirements_due.join(", ") || "nothing"}</p>
      <p>Paid out: {paidOut.join(", ") || "nothing yet"}</p>
    </>
  );
}
