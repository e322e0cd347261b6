/** Imports native/load.cjs from the app's `node_modules` at run time, wherever a bundler has put this code. */
export function importByName(): Promise<unknown> {
  return import(/* webpackIgnore: true */ /* turbopackIgnore: true */ "oncehook/native");
}
