// Upstash's REST protocol in front of a real Redis, for tests. It listens on a free port of 127.0.0.1 and prints its URL.
//
// usage: node scripts/upstash-front.mjs redis://127.0.0.1:PORT TOKEN

import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { json } from "node:stream/consumers";

const [redisUrl, token] = process.argv.slice(2);
if (!token) {
  console.error("usage: upstash-front.mjs REDIS_URL TOKEN");
  process.exit(2);
}
const { hostname, port } = new URL(redisUrl);

function encode(command) {
  const words = command.map((word) => (typeof word === "string" ? word : JSON.stringify(word)));
  return `*${words.length}\r\n${words.map((word) => `$${Buffer.byteLength(word)}\r\n${word}\r\n`).join("")}`;
}

/** The reply that starts at `at` and where it ends, or undefined if it has not all arrived. */
function decode(buffer, at) {
  const lineEnd = buffer.indexOf("\r\n", at);
  if (lineEnd < 0) return undefined;
  const kind = String.fromCharCode(buffer[at]);
  const line = buffer.toString("utf8", at + 1, lineEnd);
  const number = Number(line);
  let end = lineEnd + 2;
  if (kind === "+") return [line, end];
  if (kind === "-") return [new Error(line), end];
  if (kind === ":") return [number, end];
  if (number < 0) return [null, end];
  if (kind === "$")
    return end + number + 2 <= buffer.length ? [buffer.subarray(end, end + number), end + number + 2] : undefined;
  const items = [];
  while (items.length < number) {
    const item = decode(buffer, end);
    if (!item) return undefined;
    items.push(item[0]);
    end = item[1];
  }
  return [items, end];
}

/** Each request has its own connection, so that a transaction shares it with nobody. */
async function run(commands) {
  const socket = connect(Number(port || 6379), hostname);
  socket.write(commands.map(encode).join(""));
  let buffer = Buffer.from(`*${commands.length}\r\n`);
  for await (const chunk of socket) {
    buffer = Buffer.concat([buffer, chunk]);
    const replies = decode(buffer, 0);
    if (replies) return replies[0];
  }
  throw new Error("Redis closed the connection");
}

function present(reply, base64) {
  const value = (item) => {
    if (Array.isArray(item)) return item.map(value);
    if (item === null || item === "OK" || typeof item === "number") return item;
    return Buffer.from(item).toString(base64 ? "base64" : "utf8");
  };
  return reply instanceof Error ? { error: reply.message } : { result: value(reply) };
}

async function answer(request) {
  if (request.headers.authorization !== `Bearer ${token}`) return [401, { error: "WRONGPASS invalid password" }];
  if (request.method !== "POST") return [405, { error: "ERR only POST is served here" }];
  const batch = request.url === "/pipeline" || request.url === "/multi-exec";
  const body = await json(request).catch(() => undefined);
  const commands = batch ? body : [body];
  const filled = (list) => Array.isArray(list) && list.length > 0;
  if (!filled(commands) || !commands.every(filled) || !(batch || request.url === "/")) {
    return [400, { error: "ERR failed to parse command" }];
  }
  const base64 = request.headers["upstash-encoding"] === "base64";
  const atomic = request.url === "/multi-exec";
  const replies = atomic ? (await run([["MULTI"], ...commands, ["EXEC"]])).at(-1) : await run(commands);
  if (batch && Array.isArray(replies)) return [200, replies.map((reply) => present(reply, base64))];
  const reply = batch ? replies : replies[0];
  return [reply instanceof Error ? 400 : 200, present(reply, base64)];
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request).catch((error) => [500, { error: `ERR ${error.message}` }]);
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
});
await once(server.listen(0, "127.0.0.1"), "listening");
console.log(`http://127.0.0.1:${server.address().port}`);
