import type { Provider, ProviderOptions, Untyped } from "./providers.js";

/** Makes the function that sets up a built-in provider. Rust checks its options at the first request. */
export function scheme<Options extends ProviderOptions = ProviderOptions>(name: string) {
  return <Payload = Untyped>(options: Options): Provider<Payload> => ({
    name,
    settings: () => ({ ...options, provider: name }),
  });
}
