// The page: pick a model, put a request to the helpdesk, and watch each step.
import { loadGguf } from "./gguf.js";
import { Loop } from "./whyloop.js";

const [model, form, steps, live, status, stop, download] = ["model", "ask", "steps", "live", "status", "stop", "download"].map(
  (id) => document.getElementById(id),
);
const loop = new Loop();
const helpdesk = loop.helpdesk();
const episodes = [];
let engine;

helpdesk.then(({ tools }) => {
  document.getElementById("tools").textContent = tools.map((tool) => tool.name).join(", ");
}, fail);

model.onchange = () =>
  whileBusy("Loading the model.", async () => {
    const earlier = engine;
    engine = null;
    await earlier?.close();
    if (!model.files.length) return "Pick a model.";
    engine = await loadGguf(model.files[0]);
    return `${engine.model.name} runs on ${engine.device}.`;
  });

form.onsubmit = (event) => {
  event.preventDefault();
  const components = Object.fromEntries([...form.querySelectorAll("[type=checkbox]")].map((box) => [box.name, box.checked]));
  whileBusy("The model is at work.", () => play(form.request.value, components));
};

download.onclick = () => {
  const link = document.createElement("a");
  const lines = episodes.map((each) => `${JSON.stringify(each)}\n`);
  Object.assign(link, { href: URL.createObjectURL(new Blob(lines)), download: "episodes.jsonl" }).click();
};

async function play(request, components) {
  const { tools, call } = await helpdesk;
  steps.replaceChildren();
  const episode = await loop.start({ engine, tools, request, components, onText: (text) => live.append(text), onStep: show });
  [stop.disabled, stop.onclick] = [false, () => episode.abort()];
  for (let calls; (calls = await episode.pendingCalls()).length; ) {
    episode.give(await Promise.all(calls.map(call)));
  }
  const { end_reason, error, completion_tokens, duration_s } = episode.trajectory;
  episodes.push(episode.trajectory);
  const cost = completion_tokens ? ` It wrote ${completion_tokens} tokens in ${duration_s.toFixed(1)} s.` : "";
  return `The episode ended as ${end_reason}.${cost} ${error ?? ""}`;
}

function show(step) {
  const item = document.createElement("li");
  const rejected = step.attempts.filter((each) => each.verdict !== "accepted");
  const parts = [
    ...rejected.map((each) => [`Rejected as ${each.verdict}`, each.reply]),
    ["Thought", step.thought],
    [step.tool_calls.length ? "Call" : "Reply", step.action],
    ["Result", step.observation],
  ];
  for (const [title, text] of parts.filter(([, text]) => text)) {
    item.append(element("h3", title), element("pre", text));
  }
  steps.append(item);
  live.replaceChildren();
}

function element(name, textContent) {
  return Object.assign(document.createElement(name), { textContent });
}

async function whileBusy(doing, work) {
  status.textContent = doing;
  model.disabled = form.start.disabled = true;
  await work().then((said) => (status.textContent = said), fail);
  [model.disabled, form.start.disabled, stop.disabled, download.disabled] = [false, !engine, true, !episodes.length];
  live.replaceChildren();
}

function fail(error) {
  status.textContent = `That failed: ${error.message}`;
}
