// A cached page, made on its first visit. The handler of `invoice.paid` refreshes it.

import { notFound } from "next/navigation";
import { pool } from "@/lib/db";
import { money } from "@/lib/money";

export const revalidate = 3600;
export const generateStaticParams = () => [];

export default async function Revenue({ params }: PageProps<"/revenue/[currency]">) {
  const { currency } = await params;
  if (!/^[a-z]{3}$/.test(currency)) notFound();
  const { rows } = await pool.query("select sum(amount) from payments where currency = $1", [currency]);
  return (
    <>
      <h1>Our books are open</h1>
      <p className="card">
        <strong className="figure">{money(Number(rows[0].sum), currency)}</strong> in subscriptions through Stripe
      </p>
    </>
  );
}
