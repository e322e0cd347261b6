import module from "../../oncehook.wasm";
import { wasmHost } from "./wasm.js";

export const host = wasmHost(module);
