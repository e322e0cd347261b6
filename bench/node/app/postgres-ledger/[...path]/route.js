import { openBilling } from "../../../lib/billing.js";

export const { POST } = openBilling(process.env.POSTGRES_LEDGER).routes;
