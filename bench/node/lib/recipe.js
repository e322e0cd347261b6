import Stripe from "stripe";

/** A route that verifies with Stripe's SDK, as hand-written ones do. */
export function recipe(handle) {
  return async (request) => {
    const signature = request.headers.get("stripe-signature");
    await handle(Stripe.webhooks.constructEvent(await request.text(), signature, process.env.SECRET));
    return Response.json({ received: true });
  };
}
