// What the handlers share, with and without oncehook.

import pg from "pg";

export const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });

/** Every handler's work: one row. */
export async function work(database, route, event) {
  await database.query("insert into effects (route, event) values ($1, $2)", [route, event.id]);
}
