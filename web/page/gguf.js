// An engine: a GGUF file on wllama, with WebGPU where the browser grants it.
import { ContextOverflow } from "./whyloop.js";
import { LoggerWithoutDebug, Wllama } from "./wllama/index.js";

export async function loadGguf(file, { context = 4096, endToken } = {}) {
  const wasm = new URL("wllama/wllama.wasm", import.meta.url).href;
  const wllama = new Wllama({ default: wasm }, { suppressNativeLog: true, logger: LoggerWithoutDebug });
  wllama.setCompat(null); // Otherwise some browsers fetch another build from a CDN.
  const adapter = await navigator.gpu?.requestAdapter().catch(() => null);
  // An adapter that is only software is slower than the CPU's own kernels.
  const hasGpu = Boolean(adapter && !adapter.info?.isFallbackAdapter);
  await wllama.loadModel([file], { n_ctx: context, n_parallel: 1, ...(hasGpu ? {} : { n_gpu_layers: 0 }) });
  return {
    model: { name: file.name.replace(/\.gguf$/i, ""), template: wllama.getChatTemplate(), endToken },
    device: hasGpu ? "WebGPU" : `${wllama.getNumThreads()} of the CPU's threads`,
    generate: (request, options) => generate(wllama, request, options),
    close: () => wllama.exit(),
  };
}

async function generate(wllama, request, { tags, onText, signal }) {
  const began = performance.now();
  let [text, reason, timings] = ["", null, {}];
  const onData = (chunk) => {
    const [choice = {}] = chunk.choices ?? [];
    text += choice.text ?? "";
    [reason, timings] = [choice.finish_reason ?? reason, chunk.timings ?? timings];
    if (choice.text) onText(choice.text);
  };
  const { prompt, stop, max_tokens, temperature, seed, constraint } = request;
  const asked = { prompt, stop, max_tokens, temperature, seed, json_schema: constraint?.[1] };
  // As in Python, the temperature is all that shapes the draw.
  const plain = { top_k: 0, top_p: 1, min_p: 0, preserved_tokens: tags };
  try {
    await wllama.createCompletion({ ...asked, ...plain, stream: true, abortSignal: signal, onData });
  } catch (error) {
    throw /context size/i.test(error.message) ? new ContextOverflow(error.message) : error;
  }
  return {
    text,
    truncated: reason === "length",
    prompt_tokens: timings.prompt_n + timings.cache_n,
    completion_tokens: timings.predicted_n,
    reused_tokens: timings.cache_n,
    seconds: (performance.now() - began) / 1000,
  };
}
