// The repository has several lock files, so Next.js cannot tell the app's root.
export default { turbopack: { root: import.meta.dirname } };
