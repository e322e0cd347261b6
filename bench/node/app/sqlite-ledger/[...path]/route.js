import { openBilling } from "../../../lib/billing.js";

export const { POST } = openBilling(process.env.SQLITE_LEDGER).routes;
