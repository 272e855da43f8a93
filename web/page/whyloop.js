// whyloop's loop for a page. The loop runs in a worker, and the page gives it a model and runs its tools.

/** What an engine throws when a prompt does not fit in the model's context. */
export class ContextOverflow extends Error {}

export class Loop {
  #worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  #waiting = new Map();
  #count = 0;

  constructor() {
    this.#worker.onmessage = ({ data: { id, answer, error } }) => {
      const { resolve, reject } = this.#waiting.get(id);
      this.#waiting.delete(id);
      error === undefined ? resolve(answer) : reject(new Error(error));
    };
    this.#worker.onerror = () => this.#waiting.forEach(({ reject }) => reject(new Error("The worker did not start.")));
  }

  /** Begin an episode. `tools` are as in a tools.json, and `components` as in a study. */
  async start({ engine, tools, request, instructions, components = {}, onText, onStep }) {
    const number = ++this.#count;
    const ask = (method, given = {}) => this.#ask({ method, episode: number, given });
    const need = await ask("start", { tools, request, instructions, components, model: engine.model });
    return new Episode(ask, need, engine, onText, onStep);
  }

  /** The built-in helpdesk's tools, and a function that gives a call's result. */
  async helpdesk() {
    const call = async (given) => {
      const result = await this.#ask({ method: "helpdeskResult", given });
      return result.is_error ? new Error(result.text) : result.text;
    };
    return { tools: await this.#ask({ method: "helpdesk" }), call };
  }

  #ask(message) {
    return new Promise((resolve, reject) => {
      this.#waiting.set(++this.#count, { resolve, reject });
      this.#worker.postMessage({ id: this.#count, message });
    });
  }
}

class Episode {
  /** The record, once no call is pending. A line of its JSON is what `traces import` reads. */
  trajectory;
  #ask;
  #need;
  #engine;
  #onText;
  #onStep;
  #stop = new AbortController();

  constructor(ask, need, engine, onText = () => {}, onStep = () => {}) {
    [this.#ask, this.#engine, this.#onText, this.#onStep] = [ask, engine, onText, onStep];
    this.#need = Promise.resolve(need);
  }

  /** Let the model go on until it calls tools. With none, the episode is over. */
  async pendingCalls() {
    this.#need = this.#need.then((need) => this.#advance(need));
    return (await this.#need).calls ?? [];
  }

  /** A result for each pending call, in order: text, a JSON value or an `Error`. */
  give(results) {
    this.#need = this.#need.then((need) => {
      if (this.#stop.signal.aborted) return need;
      if (results.length !== need.calls?.length) {
        const error = `${need.calls?.length ?? 0} calls are pending, and ${results.length} results were given.`;
        return need.trajectory ? need : this.#send("stop", { error });
      }
      const given = results.map((each) => (each instanceof Error ? { error: each.message } : { value: each }));
      return this.#send("results", { results: given });
    });
  }

  /** End it as `aborted`, with the steps so far. */
  async abort() {
    this.#stop.abort();
    await this.pendingCalls();
  }

  async #advance(need) {
    while (!need.trajectory && (need.request || this.#stop.signal.aborted)) {
      need = await (this.#stop.signal.aborted ? this.#send("stop") : this.#generate(need));
    }
    return need;
  }

  async #generate({ request, tags }) {
    let reply;
    try {
      reply = await this.#engine.generate(request, { tags, onText: this.#onText, signal: this.#stop.signal });
    } catch (error) {
      if (error instanceof ContextOverflow) return this.#send("overflow");
      return this.#send("stop", this.#stop.signal.aborted ? {} : { error: String(error) });
    }
    return this.#send("reply", reply);
  }

  async #send(method, given) {
    const need = await this.#ask(method, given);
    need.steps.forEach((step) => this.#onStep(step));
    this.trajectory = need.trajectory;
    return need;
  }
}
