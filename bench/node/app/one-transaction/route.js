import { pool, work } from "../../lib/app.js";
import { recipe } from "../../lib/recipe.js";

export const POST = recipe(async (event) => {
  const client = await pool.connect();
  try {
    await client.query("begin");
    const { rowCount } = await client.query("insert into seen values ($1) on conflict do nothing", [event.id]);
    if (rowCount === 1) await work(client, "one-transaction", event);
    await client.query("commit");
  } catch (error) {
    await client.query("rollback");
    throw error;
  } finally {
    client.release();
  }
});
