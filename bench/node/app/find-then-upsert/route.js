import { pool, work } from "../../lib/app.js";
import { recipe } from "../../lib/recipe.js";

const UPSERT = "insert into webhook_events (id, type) values ($1, $2) on conflict (id) do update set type = $2";

export const POST = recipe(async (event) => {
  const { rows } = await pool.query("select processed from webhook_events where id = $1", [event.id]);
  if (rows[0]?.processed) return;
  await pool.query(UPSERT, [event.id, event.type]);
  await work(pool, "find-then-upsert", event);
  await pool.query("update webhook_events set processed = true where id = $1", [event.id]);
});
