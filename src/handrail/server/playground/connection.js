// The server's model, and the key that it may ask for.

import {Failure, apiKey, call} from "./api.js";
import {$, say} from "./dom.js";
import {load, save} from "./storage.js";

const TYPING_MS = 200;
const RETRY_MS = 2000;

let timer, controller, answered;

function connectIn(delay) {
  clearTimeout(timer);
  controller?.abort();
  controller = new AbortController();
  timer = setTimeout(connect, delay, controller.signal);
}

async function connect(signal) {
  try {
    const [model] = (await call("v1/models", undefined, signal)).data;
    say("model", model.id);
    $("key").setAttribute("aria-invalid", false);
    answered(model);
  } catch (failure) {
    if (signal.aborted) return;
    if (!(failure instanceof Failure)) throw failure;
    const needsKey = failure.blame === "key";
    say("model", failure.message, needsKey && !apiKey() ? "warning" : "bad");
    $("key").setAttribute("aria-invalid", needsKey && apiKey() !== "");
    if (needsKey) {
      $("access").hidden = false;
      answered(null);
    } else reconnect(failure);
  }
}

/** Looks for the server again, if that may mend this Failure or show that it now wants a key. */
export function reconnect({blame}) {
  if (blame === "server") connectIn(RETRY_MS);
  if (blame === "key" && $("access").hidden) connectIn(0);
}

/** Calls `callback` whenever the server answers: with its model, or null if it wants a key. */
export function watchConnection(callback) {
  answered = callback;
  $("key").value = load("sessionStorage", "key") ?? ""; // Forgotten when the tab closes.
  $("access").hidden = !apiKey();
  $("key").addEventListener("input", () => {
    save("sessionStorage", "key", apiKey());
    connectIn(TYPING_MS);
  });
  connectIn(0);
}
