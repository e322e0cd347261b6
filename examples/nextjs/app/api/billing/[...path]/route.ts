import { billing } from "@/lib/billing";

// Serves webhooks/stripe, webhooks/lemonsqueezy, drain, the API under v1, and dashboard.
export const { GET, POST, PUT, DELETE } = billing.routes;
