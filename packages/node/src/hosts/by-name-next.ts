/**
 * With webpack, Next.js ships nothing that a file in `.next/server/chunks` refers to. So in the App Router, the import
 * gets a chunk beside that folder, which brings the binary into standalone output with no `next.config` line.
 */
export async function importByName(): Promise<unknown> {
  return (await import(/* webpackChunkName: "../oncehook-native" */ "./by-name.js")).importByName();
}
