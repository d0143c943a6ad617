// Calls to the server, and whom to blame when one fails.

import {$} from "./dom.js";
import {parsed, write} from "./json.js";

/** `blame` is "input", "key", "access" or "server". `param` and `where` are the server's. */
export class Failure extends Error {
  constructor(blame, message, {param, where} = {}) {
    super(message);
    Object.assign(this, {blame, param: param ?? "", where: where ?? ""});
  }
}

export const apiKey = () => $("key").value.trim();

async function send(path, body, signal) {
  const headers = {"Content-Type": "application/json"};
  // Authorization is left to a proxy's own login. A header holds bytes, one to a character.
  if (apiKey()) headers["X-Api-Key"] = String.fromCharCode(...new TextEncoder().encode(apiKey()));
  const method = body ? "POST" : "GET";
  const response = await reaching(fetch(path, {method, headers, signal, body: write(body)}));
  if (response.ok) return response;
  throw failure(response, parsed(await reaching(response.text()))?.error);
}

/** The browser's own words for a broken connection tell a user nothing. */
function reaching(promise, message = "The server cannot be reached.") {
  return promise.catch(() => Promise.reject(new Failure("server", message)));
}

function failure({status, statusText}, error) {
  if (error?.code === "invalid_api_key") {
    return new Failure("key", apiKey() ? "The API key is wrong." : "Enter this server's API key.");
  }
  if (error?.message && [400, 413].includes(status))
    return new Failure("input", error.message, error);
  if (error?.message && status === 403)
    return new Failure("access", `The server refuses this page: ${error.message}.`);
  const reason = error?.message ? `: ${error.message}` : ` ${statusText}`.trimEnd();
  return new Failure("server", `The server, or a proxy before it, answered ${status}${reason}.`);
}

/** The JSON of a whole reply. With no body, the request is a GET. */
export async function call(path, body, signal) {
  const response = await send(path, body, signal);
  const reply = parsed(await reaching(response.text()));
  if (!reply)
    throw new Failure("server", "The server, or a proxy before it, did not answer in JSON.");
  return reply;
}

/** The chunks of a streamed reply. */
export async function* stream(path, body, signal) {
  const broken = "The server's connection closed before the reply ended.";
  const response = await send(path, {...body, stream: true}, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reaching(reader.read(), broken)).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Failure("server", `The server failed: ${chunk.error.message}`);
      yield chunk;
    }
  }
  throw new Failure("server", broken);
}
