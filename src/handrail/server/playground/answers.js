// Answers that come with probabilities: an extracted record, and a chosen label.

import {call} from "./api.js";
import {$, counted, element, showText} from "./dom.js";
import {showWarnings} from "./output.js";

const MOST_ALTERNATIVES = 3;
const MOST_LABELS = 50;

const nameOf = ({pointer}) =>
  pointer.slice(1).replaceAll("~1", "/").replaceAll("~0", "~") || "value";
const likeliest = (options) => options.toSorted((a, b) => b.probability - a.probability);

/** Rounding never makes a doubt into a certainty. */
function percent(share) {
  if (share > 0.99 && share < 1) return ">99%";
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}

function row(name, cells, probability) {
  const bar = element("span", {class: "bar"});
  bar.style.setProperty("--share", `${probability * 100}%`);
  const rating = element("td", {}, bar, percent(probability));
  return element("tr", {}, element("th", {scope: "row"}, name), ...cells, rating);
}

function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((text) => element("th", {scope: "col"}, text)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
}

/** The text in pieces, cut at both ends of every span, since spans may overlap. */
function pieces(text, fields) {
  const characters = [...text]; // Spans count Unicode characters.
  const found = fields.filter(({span}) => span);
  const cuts = [...new Set([0, characters.length, ...found.flatMap(({span}) => span)])];
  return cuts
    .sort((a, b) => a - b)
    .slice(1)
    .map((end, at) => {
      const words = characters.slice(cuts[at], end).join("");
      const owners = found.filter(({span}) => span[0] < end && end <= span[1]);
      const node = owners.length ? element("mark", {}, words) : words;
      const ending = owners.filter(({span}) => span[1] === end);
      if (ending.length) node.dataset.fields = ending.map(nameOf).join(", ");
      return {node, owners};
    });
}

function fieldRow(field, marks) {
  const others = likeliest(field.alternatives).filter(({value}) => value !== field.value);
  const listed = others
    .slice(0, MOST_ALTERNATIVES)
    .map(({value, probability}) => `${JSON.stringify(value)} ${percent(probability)}`);
  const note = listed.length ? [element("small", {}, `or ${listed.join(", ")}`)] : [];
  const made = row(
    nameOf(field),
    [element("td", {}, JSON.stringify(field.value), ...note)],
    field.probability,
  );
  const light = (isLit) => marks.forEach((mark) => mark.classList.toggle("lit", isLit));
  made.addEventListener("pointerenter", () => light(true));
  made.addEventListener("pointerleave", () => light(false));
  return made;
}

/** Shows a record, the text with its spans marked, and each field. Returns the summary. */
export async function showRecord({path, body}, signal) {
  const {
    choices: [{message, fields, finish_reason: ending}],
    warnings,
  } = await call(path, body, signal);
  const cut = pieces(body.messages.at(-1).content, fields);
  const marksOf = (field) => cut.filter(({owners}) => owners.includes(field)).map(({node}) => node);
  showWarnings(warnings);
  showText("output", message.content);
  $("details").append(
    element("p", {class: "marked", dir: "auto"}, ...cut.map(({node}) => node)),
    table(
      ["Field", "Value", "Probability"],
      fields.map((field) => fieldRow(field, marksOf(field))),
    ),
  );
  const spans = fields.filter(({span}) => span).length;
  const found = `${counted(fields.length, "field")}, ${spans} found in the text`;
  if (ending !== "length") return {text: `Finished: ${found}.`};
  return {text: `Cut off at the limit, so values may be missing: ${found}.`, tone: "warning"};
}

/** Shows the chosen label, and the likeliest with their probabilities. Returns the summary. */
export async function showDecision({path, body}, signal) {
  const {
    answers: [{choice, confidence, probabilities}],
    warnings,
  } = await call(path, body, signal);
  const shown = likeliest(probabilities).slice(0, MOST_LABELS);
  const heading =
    shown.length < probabilities.length ? `The likeliest ${MOST_LABELS} labels` : "Label";
  showWarnings(warnings);
  showText("output", choice);
  $("details").append(
    table(
      [heading, "Probability"],
      shown.map((each) => row(each.value, [], each.probability)),
    ),
  );
  return {text: `Finished: one of ${probabilities.length} labels, at ${percent(confidence)}.`};
}
