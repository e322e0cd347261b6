// The ledger, a transactional handler and the recipe beside it, behind node:http.

import { createServer } from "node:http";
import { toNodeHandler } from "oncehook/node";
import { POST as recipe } from "./app/one-transaction/route.js";
import { POST as transactional } from "./app/transactional/route.js";
import { openBilling } from "./lib/billing.js";

const billing = openBilling(process.env.DATABASE_URL);
await billing.ready();
const ledger = toNodeHandler(billing.routes);
const handlers = {
  "/transactional": toNodeHandler(transactional),
  async "/one-transaction"(request, response) {
    const init = { method: "POST", headers: request.headers, body: request, duplex: "half" };
    response.end(await (await recipe(new Request("http://localhost", init))).text());
  },
};

createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  if (pathname === "/has") response.end(`${await billing.has(searchParams.get("subject"), "pro")}`);
  else (handlers[pathname] ?? ledger)(request, response);
}).listen(process.env.PORT, "127.0.0.1");
