// Talks to the server. Every reply is the whole state.

const POLL_MILLISECONDS = 700;
const LOST = "The server does not answer. Every label so far is saved: run the same command to go on.";

export class Server {
  #sent = 0;
  #pending = null;

  constructor(onState, onLost) {
    this.onState = onState;
    this.onLost = onLost;
  }

  get isBusy() {
    return this.#pending !== null;
  }

  // Resolves once the step is on disk, and rejects with a message for the user. Steps go one at a time.
  async send(action, body = {}) {
    while (this.#pending) await this.#pending.catch(() => {});
    this.#sent += 1;
    const headers = { "Content-Type": "application/json" };
    this.#pending = this.#request(action, { method: "POST", headers, body: JSON.stringify(body) });
    const state = await this.#pending.finally(() => (this.#pending = null));
    this.onState(state);
  }

  // The model's guesses and figures arrive between keys.
  async poll() {
    const sent = this.#sent;
    const state = this.isBusy ? null : await this.#request("state").catch(() => null);
    if (state && sent === this.#sent) this.onState(state); // Otherwise a step has overtaken this reply.
    if (state?.phase !== "done") setTimeout(() => this.poll(), POLL_MILLISECONDS);
  }

  async #request(action, options) {
    const lost = () => {
      this.onLost(LOST);
      throw new Error("Not saved.");
    };
    const response = await fetch(`api/${action}`, options).catch(lost);
    if (response.ok) return response.json().catch(lost); // The server can stop between the headers and the body.
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(typeof detail === "string" ? detail : `Not saved (error ${response.status}).`);
  }
}
