// A request as a command or a program to copy. Neither ever holds the key.

import {asPython, indented, write} from "./json.js";

// The OpenAI SDK's own arguments. Any other field goes in its `extra_body`.
const ARGUMENTS = [
  "model",
  "messages",
  "temperature",
  "max_tokens",
  "tools",
  "tool_choice",
  "input",
  "questions",
];

/** The absolute URL, less any login that the page's own has. */
const address = (path) => new URL(path, location.href).href.replace(/\/\/[^/]*@/, "//");

function curl({path, body}, needsKey) {
  const options = [
    `curl '${address(path).replaceAll("'", "%27")}'`,
    "-H 'Content-Type: application/json'",
  ];
  if (needsKey) options.push('-H "Authorization: Bearer $HANDRAIL_API_KEY"');
  // A quoted here-document is not expanded, and no line of JSON can be the word that ends it.
  return `${options.join(" \\\n  ")} \\\n  --data-binary @- <<'EOF'\n${write(body)}\nEOF\n`;
}

/** The SDK's method for a request, and what to print of its reply. */
function usage({questions, extract, tools}) {
  if (questions)
    return ["decisions", "print(reply.answers[0].choice, reply.answers[0].probabilities)"];
  const content = "reply.choices[0].message.content";
  const more = extract
    ? ", reply.choices[0].fields"
    : tools
      ? ", reply.choices[0].message.tool_calls"
      : "";
  return ["chat.completions", `print(${content}${more})`];
}

function python({body}, needsKey) {
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  const own = given.filter(([name]) => ARGUMENTS.includes(name));
  const extra = given.filter(([name]) => !ARGUMENTS.includes(name));
  if (extra.length) own.push(["extra_body", Object.fromEntries(extra)]);
  const [resource, printing] = usage(body);
  const key = needsKey ? 'os.environ["HANDRAIL_API_KEY"]' : '"none"';
  return [
    ...(needsKey ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${JSON.stringify(address("v1"))}, api_key=${key})`,
    `reply = client.${resource}.create(`,
    ...own.map(([name, value]) => indented(`${name}=${asPython(write(value))},`, "    ")),
    ")",
    printing,
    "",
  ].join("\n");
}

export const SNIPPETS = {curl, python};
