import Redis from "ioredis";
import { pool, work } from "../../lib/app.js";
import { recipe } from "../../lib/recipe.js";

const redis = new Redis(process.env.REDIS_URL, { lazyConnect: true });
const DAY_MS = 86_400_000;

export const POST = recipe(async (event) => {
  if (!(await redis.set(event.id, "1", "PX", DAY_MS, "NX"))) return;
  try {
    await work(pool, "redis-flag", event);
  } catch (error) {
    await redis.del(event.id);
    throw error;
  }
});
