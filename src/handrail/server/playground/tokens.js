// The chart of a reply's tokens: which the grammar forced, and which the model chose.

import {counted, element} from "./dom.js";

export class TokenChart {
  #decoder = new TextDecoder("utf-8", {ignoreBOM: true});
  #pending = []; // Tokens that hold only the start of a character.
  #count = 0;
  #forced = 0;
  #boxes = element("div", {role: "img"});
  #legend = element(
    "p",
    {class: "legend", "aria-hidden": true},
    element("span", {class: "forced"}, "forced"),
    " ",
    element("span", {class: "chosen"}, "chosen"),
    " Below each token: how many were allowed",
  );
  root = element("div", {class: "chart", hidden: ""}, this.#legend, this.#boxes);

  get summary() {
    return `${counted(this.#count, "token")}, ${this.#forced} of them forced`;
  }

  add(token) {
    this.#count += 1;
    this.#forced += token.forced;
    this.#pending.push(token);
    const text = this.#decoder.decode(Uint8Array.from(token.bytes), {stream: true});
    if (text) this.#draw(text, this.#pending.splice(0));
    this.#boxes.setAttribute("aria-label", `Chart of ${this.summary}`);
    this.root.hidden = false;
  }

  /** One box, for a token or for the several that spell one character. */
  #draw(text, tokens) {
    const how = tokens.every(({forced}) => forced) ? "forced" : "chosen";
    const allowed = tokens.map((token) => token.allowed.toLocaleString("en")).join(" · ");
    const title = `Token ${tokens.map(({id}) => id).join(" and ")}, ${how}; ${allowed} allowed`;
    const label = element("span", {}, text.replaceAll("\n", "↵"));
    this.#boxes.append(
      element("span", {class: `token ${how}`, "data-allowed": allowed, title}, label),
    );
  }
}
