// The four tasks. Each has:
//   words    the text of the page's labels, by id
//   request  the fields as a request, or throws a Failure
//   check    tests the editor's text, and gives the words for a pass and any notes
//   answer   sends a request and shows its reply

import {showDecision, showRecord} from "./answers.js";
import {Failure, call} from "./api.js";
import {counted} from "./dom.js";
import {Verbatim, parsed} from "./json.js";
import {streamChat} from "./reply.js";

const CHAT = "v1/chat/completions";
// In a body the server reads decimals as doubles, which keep 15 digits.
const LONG_NUMBER = /[\d.]{16}|\de[-+]?\d{3}/i;

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const number = (text) => (text === "" ? undefined : Number(text));

/** Broken JSON goes as a string, so that the server can point at its line. */
function constraint(kind, source) {
  if (kind === "choice") return {choice: source.split("\n").filter(Boolean)};
  const isJson = kind === "json_schema" || kind === "structural_tag";
  const isPlain = isJson && isObject(parsed(source)) && !LONG_NUMBER.test(source);
  return {[kind]: isPlain ? new Verbatim(source) : source};
}

/** Only in a regex or a choice can blanks be a constraint. */
const isEmpty = ({kind, source}) => !(["regex", "choice"].includes(kind) ? source : source.trim());

function schema({source}) {
  if (!source.trim()) throw new Failure("input", "Write a JSON Schema for the record.");
  return constraint("json_schema", source);
}

function tools({source, choice}) {
  if (!Array.isArray(parsed(source))) throw new Failure("input", "The tools must be a JSON array.");
  return {tools: new Verbatim(source), tool_choice: choice};
}

function labels({source}) {
  const choices = new Map();
  source.split("\n").forEach((line, at) => {
    if (!line.trim()) return;
    const [value, description] = line.split(/=(.*)/s).map((part) => part.trim());
    if (!value || choices.has(value)) {
      const reason = value
        ? `The label "${value}" is given twice.`
        : "A label is missing before the =.";
      throw new Failure("input", reason, {where: `line ${at + 1}, column 1`});
    }
    choices.set(value, {value, description: description || undefined});
  });
  if (choices.size < 2) throw new Failure("input", "Write at least two labels, one a line.");
  return [...choices.values()];
}

function messages({instructions, prompt}, images = []) {
  const parts = images.map(({url}) => ({type: "image_url", image_url: {url}}));
  const content = parts.length ? [...parts, {type: "text", text: prompt}] : prompt;
  const system = instructions.trim() ? [{role: "system", content: instructions}] : [];
  return [...system, {role: "user", content}];
}

function chat(fields, images, more) {
  const body = {
    model: "default",
    messages: messages(fields, images),
    temperature: number(fields.temperature),
    max_tokens: number(fields.limit),
    finish_within_limit: fields.finish || undefined,
  };
  return {path: CHAT, body: {...body, ...more}};
}

function text({prompt}) {
  if (!prompt.trim()) throw new Failure("input", "Write or paste the text to read.");
  return prompt;
}

async function compiled(passed, body, signal) {
  return {passed, notes: (await call("v1/check", body, signal)).notes};
}

export const TASKS = {
  generate: {
    words: {
      "source-title": "Constraint",
      "prompt-title": "Prompt",
      "instructions-title": "System prompt",
      "generate": "Generate",
      "hint": "Leave it empty for free text.",
    },
    request: (fields, images) =>
      chat(fields, images, isEmpty(fields) ? {} : constraint(fields.kind, fields.source)),
    async check(fields, signal) {
      if (isEmpty(fields)) return {passed: "No constraint: the model writes freely.", notes: []};
      return compiled("The constraint compiles.", constraint(fields.kind, fields.source), signal);
    },
    answer: streamChat,
  },
  extract: {
    words: {
      "source-title": "Schema",
      "prompt-title": "Text",
      "instructions-title": "Instructions",
      "generate": "Extract",
      "hint": "Allow null wherever a text may not say.",
    },
    request(fields) {
      const said = messages({...fields, prompt: text(fields)});
      const body = {model: "default", messages: said, extract: true, fields: true};
      return {path: CHAT, body: {...body, ...schema(fields)}};
    },
    check: async (fields, signal) => compiled("The schema compiles.", schema(fields), signal),
    answer: showRecord,
  },
  classify: {
    words: {
      "source-title": "Labels",
      "prompt-title": "Text",
      "instructions-title": "Question",
      "generate": "Classify",
      "hint": "One a line. A description may follow an =.",
    },
    request(fields) {
      const question = {type: "choice", instructions: fields.instructions, choices: labels(fields)};
      return {
        path: "v1/decisions",
        body: {model: "default", input: text(fields), questions: [question]},
      };
    },
    check: async (fields) => ({passed: `${counted(labels(fields).length, "label")}.`, notes: []}),
    answer: showDecision,
  },
  tools: {
    words: {
      "source-title": "Tools",
      "prompt-title": "Prompt",
      "instructions-title": "System prompt",
      "generate": "Generate",
      "hint": "An array, as in OpenAI's chat API.",
    },
    request: (fields, images) => chat(fields, images, tools(fields)),
    async check(fields, signal) {
      // Browsers do not all say where JSON is broken, and the server does.
      if (fields.source.trim() && parsed(fields.source) === undefined) {
        await call("v1/check", {json_schema: fields.source}, signal);
      }
      return compiled("The tools compile.", tools(fields), signal);
    },
    answer: streamChat,
  },
};
