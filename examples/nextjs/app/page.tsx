import { payWithLemonSqueezy, payWithStripe } from "@/lib/checkout";

const PLANS = [
  { id: "pro", name: "Pro", price: "$12", term: "a month", pitch: "The studio, for as long as you subscribe." },
  { id: "lifetime", name: "Lifetime", price: "$199", term: "once", pitch: "The studio for good, with a licence key." },
];

export default function Pricing() {
  return (
    <>
      <h1>A quiet place to write</h1>
      <p>Quill is a made-up product, here to show billing with oncehook.</p>
      <div className="cards">
        {PLANS.map((plan) => (
          <form key={plan.id} className="card" aria-label={plan.name}>
            <h2>{plan.name}</h2>
            <p>
              <strong className="figure">{plan.price}</strong> {plan.term}
            </p>
            <p>{plan.pitch}</p>
            <input type="hidden" name="plan" value={plan.id} />
            <button type="submit" formAction={payWithStripe}>
              Pay with Stripe
            </button>
            <button type="submit" formAction={payWithLemonSqueezy} className="plain">
              Pay with Lemon Squeezy
            </button>
          </form>
        ))}
      </div>
    </>
  );
}
