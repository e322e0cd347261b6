import module from "../../oncehook.wasm?module";
import { wasmHost } from "./wasm.js";

export const host = wasmHost(module);
