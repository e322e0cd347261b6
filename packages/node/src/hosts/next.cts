/** Next.js's `after`, inside Next.js. Other bundlers let a missing module pass only in a `require` within `try`. */
function findAfter(): ((work: () => Promise<void>) => void) | undefined {
  try {
    return process.env.NEXT_RUNTIME ? require("next/server").after : undefined;
  } catch {
    return undefined;
  }
}

export = findAfter;
