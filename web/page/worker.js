// Python, with whyloop's own loop, away from the page's thread.
import { loadPyodide } from "./pyodide/pyodide.mjs";

const ready = (async () => {
  const [pyodide, packages] = await Promise.all([loadPyodide(), fetch("python.zip")]);
  pyodide.unpackArchive(await packages.arrayBuffer(), "zip");
  return pyodide.pyimport("episode").handle;
})();

onmessage = async ({ data: { id, message } }) => {
  try {
    postMessage({ id, answer: JSON.parse((await ready)(JSON.stringify(message))) });
  } catch (error) {
    // The last line of a Python traceback says what is wrong.
    const said = String(error.message ?? error).trim();
    postMessage({ id, error: said.split(/^whyloop\.traces\.errors\.UserError: /m).pop() });
  }
};
