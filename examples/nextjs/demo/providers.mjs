// Plays Stripe and Lemon Squeezy for the demo and the tests: hosted checkouts, and the webhooks that follow them.
// It is a server of its own, with secrets made up at each start. The app holds none of it.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { lemonsqueezy, stripe } from "oncehook";
import { story } from "oncehook/testing";

const COPIES = 3;
const ATTEMPTS = 10;
const STYLE = readFileSync(new URL("../app/style.css", import.meta.url), "utf8");

const pro = { name: "subscription", amount: 1200, title: "Pro, $12 a month", back: "/success?plan=pro" };
const lifetime = { name: "order", amount: 19900, title: "Lifetime, $199", back: "/success?plan=lifetime" };
const seller = { name: "seller", amount: 8400, title: "Set up your seller account", back: "/account" };
const atStripe = { provider: "stripe", parameter: "client_reference_id" };
const atLemonSqueezy = { provider: "lemonsqueezy", parameter: "checkout[custom][subject]" };

/** By the variable that gives the app its link. */
const PAGES = {
  STRIPE_PRO_LINK: { ...atStripe, ...pro, price: "pro_monthly" },
  STRIPE_LIFETIME_LINK: { ...atStripe, ...lifetime, product: "lifetime" },
  LEMONSQUEEZY_PRO_LINK: { ...atLemonSqueezy, ...pro, price: "1001" },
  LEMONSQUEEZY_LIFETIME_LINK: { ...atLemonSqueezy, ...lifetime, price: "1002" },
  SELLER_ONBOARDING_LINK: { ...atStripe, ...seller, parameter: "subject" },
};

const form = ({ title }) => `<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<title>Pretend checkout</title><style>${STYLE}</style>
<h1>Pretend checkout</h1><p>No money moves. Each webhook is signed and sent ${COPIES} times, all at once.</p>
<form class="card" method="post"><h2>${title}</h2><button>Confirm</button></form>`;

async function deliver(request) {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const response = await fetch(request.clone()).catch(() => undefined);
    await response?.arrayBuffer();
    if (response?.status === 200) return;
    await sleep(1000);
  }
  console.error(`${request.url} did not answer 200 in ${ATTEMPTS} attempts`);
}

/** `app()` gives the app's origin. A purchase's webhooks wait for `lag()`, so that the buyer is back before them. */
export async function pretendProviders({ app, lag = () => sleep(2000) }) {
  const secret = `whsec_${randomBytes(16).toString("hex")}`;
  const signers = { stripe: stripe({ secret }), lemonsqueezy: lemonsqueezy({ secret }) };

  async function tell({ provider, name, amount, price, product }, subject) {
    const url = `${app()}/api/billing/webhooks/${provider}`;
    const requests = await story(signers[provider], name, { subject, amount, price, product, mode: "test", url });
    await Promise.all(requests.reverse().flatMap((request) => Array.from({ length: COPIES }, () => deliver(request))));
  }

  // The buyer must return to the name that holds their cookie.
  let host = "127.0.0.1";
  const server = createServer(async (request, response) => {
    const [path, query] = request.url.slice(1).split("?");
    const page = Object.hasOwn(PAGES, path) && PAGES[path];
    if (!page) return response.writeHead(404).end();
    if (request.method !== "POST") {
      host = request.headers.referer?.startsWith("http://localhost:") ? "localhost" : "127.0.0.1";
      return response.writeHead(200, { "content-type": "text/html" }).end(form(page));
    }
    const send = () => tell(page, new URLSearchParams(query).get(page.parameter) ?? undefined).catch(console.error);
    if (page.name === "seller") await send();
    else void lag().then(send);
    response.writeHead(303, { location: app().replace("127.0.0.1", host) + page.back }).end();
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");

  const links = Object.keys(PAGES).map((name) => [name, `http://127.0.0.1:${server.address().port}/${name}`]);
  return {
    ...Object.fromEntries(links),
    BILLING_MODE: "test",
    STRIPE_WEBHOOK_SECRET: secret,
    STRIPE_ALERTS_SECRET: secret,
    LEMONSQUEEZY_WEBHOOK_SECRET: secret,
    ONCEHOOK_API_TOKEN: randomBytes(16).toString("hex"),
    ...(process.env.TEST_UPSTASH_URL && {
      UPSTASH_REDIS_REST_URL: process.env.TEST_UPSTASH_URL,
      UPSTASH_REDIS_REST_TOKEN: process.env.TEST_UPSTASH_TOKEN,
    }),
  };
}
