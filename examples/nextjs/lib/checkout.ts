"use server";

import { redirect } from "next/navigation";
import { signIn } from "./workspace";

/** Sends the buyer to a hosted checkout, with the workspace's id in the parameter that its webhooks will carry. */
async function leaveFor(variable: string, parameter: string): Promise<never> {
  const link = process.env[variable];
  if (!link) throw new Error(`${variable} is not set: see README.md`);
  const url = new URL(link);
  url.searchParams.set(parameter, await signIn());
  redirect(url.href);
}

const plan = (form: FormData) => (form.get("plan") === "lifetime" ? "LIFETIME" : "PRO");

export async function payWithStripe(form: FormData) {
  await leaveFor(`STRIPE_${plan(form)}_LINK`, "client_reference_id");
}

export async function payWithLemonSqueezy(form: FormData) {
  await leaveFor(`LEMONSQUEEZY_${plan(form)}_LINK`, "checkout[custom][subject]");
}

export async function becomeSeller() {
  await leaveFor("SELLER_ONBOARDING_LINK", "subject");
}
