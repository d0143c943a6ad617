// The place of an error in the editor's text: finding it, and showing it.

import {$, element} from "./dom.js";
import {findPath, parsed} from "./json.js";

const CONTEXT = 20; // Characters shown on each side of the place.

/** The server counts Unicode characters, and a string UTF-16 units. */
function characterAt(text, start, count) {
  const characters = [...text.slice(start, start + 2 * count + 2)];
  start += characters.slice(0, count).join("").length;
  return [start, start + (characters[count] ?? "").length];
}

/** The `[start, end]` in `text` that a Failure points at, if any. */
function locate(text, {param, where}) {
  const [, line, column] = /^line (\d+), column (\d+)$/.exec(where) ?? [];
  const [, position] = /^position (\d+)$/.exec(where) ?? [];
  // A tool's place is its field, such as `tools[0].function.parameters`, and then a pointer.
  const field = param.startsWith("tools[") ? param.match(/\w+/g).slice(1) : [];
  if (field.length || where.startsWith("/")) {
    const steps = where
      .split("/")
      .slice(1)
      .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
    return parsed(text) === undefined ? undefined : findPath(text, [...field, ...steps]);
  }
  if (position) return characterAt(text, 0, Number(position));
  if (!line) return undefined;
  const start = text.split("\n", line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  return characterAt(text, start, column - 1);
}

/** At most `CONTEXT` characters from the start of a text, or from its end. */
function shortened(text, fromEnd) {
  const characters = [...text.replace(/\s+/g, " ")];
  if (characters.length <= CONTEXT) return characters.join("");
  return fromEnd
    ? `…${characters.slice(-CONTEXT).join("")}`
    : `${characters.slice(0, CONTEXT).join("")}…`;
}

/** Shows the line of a Failure with its place marked, as a button that leads there. */
export function showPlace(failure) {
  const editor = $("source");
  const text = editor.value;
  const range = failure && locate(text, failure);
  $("place").hidden = !range;
  if (!range) return;
  const [start, end] = range;
  const lines = text.slice(0, start).split("\n");
  const marked = text.slice(start, end);
  const after = marked === "\n" ? "" : text.slice(end).split("\n", 1)[0];
  $("place").replaceChildren(
    element("span", {class: "quiet"}, `Line ${lines.length}: `),
    shortened(lines.at(-1).trimStart(), true),
    element("mark", {}, shortened(marked) || " "),
    shortened(after),
  );
  $("place").onclick = () => {
    editor.setSelectionRange(start, start); // A browser scrolls to the caret when it gives focus.
    editor.focus();
    editor.setSelectionRange(start, end);
  };
}
