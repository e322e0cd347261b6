// oncehook's ledger behind node:http.

import { createServer } from "node:http";
import { toNodeHandler } from "oncehook/node";
import { openBilling } from "./lib/billing.js";

const billing = openBilling(process.env.DATABASE_URL);
await billing.ready();
createServer(toNodeHandler(billing.routes)).listen(process.env.PORT, "127.0.0.1");
