// A streamed chat reply: its text, reasoning, calls and tokens.

import {stream} from "./api.js";
import {$, element, showText} from "./dom.js";
import {showWarnings} from "./output.js";
import {TokenChart} from "./tokens.js";

function addDelta(message, {content, reasoning_content: reasoning, tool_calls: calls = []}) {
  message.content += content ?? "";
  if (reasoning) message.reasoning_content = (message.reasoning_content ?? "") + reasoning;
  for (const {index, id, ...delta} of calls) {
    const [type, key] = delta.custom ? ["custom", "input"] : ["function", "arguments"];
    message.tool_calls ??= [];
    message.tool_calls[index] ??= {id, type, [type]: {name: delta[type].name, [key]: ""}};
    message.tool_calls[index][type][key] += delta[type][key];
  }
}

/** The content, and then each call as a line of JSON. */
function spelled({content, tool_calls: calls = []}) {
  const lines = calls.map((call) => {
    const {name, input, arguments: given} = call[call.type];
    const rest = call.custom ? `"input": ${JSON.stringify(input)}` : `"arguments": ${given}`;
    return `{"name": ${JSON.stringify(name)}, ${rest}}`;
  });
  return [content, ...lines].filter(Boolean).join("\n");
}

/** A form in which the user plays the tools, and so gets the model's next turn. */
function resultsForm({path, body}, message, proceed) {
  const inputs = message.tool_calls.map(() => element("input", {dir: "auto"}));
  const rows = message.tool_calls.map((call, at) =>
    element("label", {class: "row"}, `Result of ${call[call.type].name}`, inputs[at]),
  );
  const form = element(
    "form",
    {class: "results"},
    ...rows,
    element("button", {}, "Send to the model"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const results = message.tool_calls.map(({id}, at) => ({
      role: "tool",
      tool_call_id: id,
      content: inputs[at].value,
    }));
    const messages = [...body.messages, message, ...results];
    $("reply").focus(); // The form is about to go.
    proceed({path, body: {...body, messages, tool_choice: "auto"}});
  });
  return form;
}

/** Shows the reply as it comes, and returns its summary. `proceed` sends a further turn. */
export async function streamChat(request, signal, proceed) {
  const message = {role: "assistant", content: ""};
  const chart = new TokenChart();
  $("details").append(chart.root);
  let last;
  for await (const chunk of stream(request.path, {...request.body, explain_tokens: true}, signal)) {
    [last] = chunk.choices;
    addDelta(message, last.delta);
    for (const token of last.tokens) chart.add(token);
    showWarnings(chunk.warnings);
    showText("output", spelled(message));
    showText("reasoning", message.reasoning_content ?? "");
    $("thinking").hidden = !message.reasoning_content;
  }
  if (last.finish_reason === "tool_calls")
    $("details").prepend(resultsForm(request, message, proceed));
  if (last.steered) return {text: `Steered to finish within the limit: ${chart.summary}.`};
  if (last.finish_reason !== "length") return {text: `Finished: ${chart.summary}.`};
  return {text: `Cut off at the limit: ${chart.summary}.`, tone: "warning"};
}
