/** Whether an event or a purchase concerns real money. */
export type Mode = "live" | "test";

/** A payload whose shape was not named, as `JSON.parse` gives it. Name one with `stripe<Stripe.Event>({ secret })`. */
// biome-ignore lint/suspicious/noExplicitAny: as with JSON.parse, the caller knows the shape
export type Untyped = any;

export interface ProviderOptions {
  /** One secret, or up to sixteen during a rotation. An undefined one is an error at the first request. */
  secret: string | undefined | readonly (string | undefined)[];
  /** How far a signed timestamp may be from the clock, in either direction. The default is five minutes. */
  toleranceMs?: number;
  /** The largest body. The default is 10 MiB, and 25 MiB for GitHub. */
  maxBodyBytes?: number;
  /** The mode of events that do not state one. */
  mode?: Mode;
}

/** A scheme that puts an HMAC of the body in one header. */
export interface HmacOptions extends ProviderOptions {
  /** The header that holds the signature. */
  header: string;
  /** The default is `sha256`. */
  algorithm?: "sha1" | "sha256" | "sha512";
  /** The default is `hex`. */
  encoding?: "hex" | "base64";
  /** Text before the signature, such as `sha256=`. */
  prefix?: string;
  /** The dotted path to the event's id in the body. With neither this nor `idHeader`, nothing is deduplicated. */
  idField?: string;
  /** The header that holds the event's id. It is not signed, so prefer `idField`. */
  idHeader?: string;
  /** The dotted path to the event's type in the body. */
  typeField?: string;
  /** The header that holds the event's type. */
  typeHeader?: string;
}

/** A sender's scheme, with its secrets. */
export interface Provider<Payload = Untyped> {
  /** The scheme's name, such as `stripe`. */
  readonly name: string;
  /** @internal A function, so that logging a provider shows no secret. */
  settings(): object;
  /** Only carries the payload's type. */
  readonly __payload?: Payload;
}

function scheme<Options extends ProviderOptions = ProviderOptions>(name: string) {
  return <Payload = Untyped>(options: Options): Provider<Payload> => ({
    name,
    settings: () => ({ ...options, provider: name }),
  });
}

/** Stripe: platform, Connect and thin events. The secret is the endpoint's `whsec_…` signing secret. */
export const stripe = scheme("stripe");
/** Lemon Squeezy. Its events have no id, so they are identified by a digest of what they say. */
export const lemonsqueezy = scheme("lemonsqueezy");
/** RevenueCat. The secret is the `Authorization` value, accepted with or without `Bearer `. */
export const revenuecat = scheme("revenuecat");
/** Paddle Billing. Its events do not say whether they are real, so `mode` does. */
export const paddle = scheme<ProviderOptions & { mode: Mode }>("paddle");
/** Polar. Its events do not say whether they are real, so `mode` does. */
export const polar = scheme<ProviderOptions & { mode: Mode }>("polar");
/** Any sender of Standard Webhooks with a symmetric `whsec_…` secret, an oncehook server among them. */
export const standardWebhooks = scheme("standard-webhooks");
/** Any sender that uses Svix. */
export const svix = scheme("svix");
/** Clerk. */
export const clerk = scheme("clerk");
/** Resend. */
export const resend = scheme("resend");
/** GitHub. Its id and type are outside the signature. */
export const github = scheme("github");
/** Shopify. The secret is the app's client secret. Its id, topic and shop are outside the signature. */
export const shopify = scheme("shopify");
/** Slack, with its URL handshake. The secret is the app's signing secret. */
export const slack = scheme("slack");
/** Square. `url` is the subscription's notification URL, exactly as Square has it. */
export const square = scheme<ProviderOptions & { url: string }>("square");
/** Razorpay. Its id is outside the signature. */
export const razorpay = scheme("razorpay");
/** Mollie's signed webhooks. */
export const mollie = scheme("mollie");
/** Linear. Its id is outside the signature. */
export const linear = scheme("linear");

/** Any sender that puts an HMAC of the body in one header. */
export function hmac<Payload = Untyped>(options: HmacOptions): Provider<Payload> {
  const { secret, toleranceMs, maxBodyBytes, mode, ...hmac } = options;
  return { name: "hmac", settings: () => ({ provider: "hmac", secret, toleranceMs, maxBodyBytes, mode, hmac }) };
}
