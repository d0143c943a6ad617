// The user's JSON as text. Parsing it would round large numbers and reorder keys such as "2".

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]:,]|[^\s"{}[\]:,]+/g;
const PYTHON_NAMES = {true: "True", false: "False", null: "None"};

/** Valid JSON text, which `write` copies as it stands. */
export class Verbatim {
  constructor(text) {
    this.text = text.trim();
  }
}

/** The value of a text, or undefined if it is not JSON. */
export function parsed(text) {
  try {
    return JSON.parse(text.replace(/^\ufeff/, ""));
  } catch {
    return undefined;
  }
}

/** JSON in which whatever is short stands on one line. Undefined members are left out. */
export function write(value) {
  if (value instanceof Verbatim) return value.text;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([key, member]) => (open === "{" ? `${JSON.stringify(key)}: ` : "") + write(member));
  const line = members.join(", ");
  if (line.length <= 70 && !line.includes("\n")) return open + line + close;
  return `${open}\n${indented(members.join(",\n"), "  ")}\n${close}`;
}

export const indented = (text, by) => by + text.replaceAll("\n", `\n${by}`);

/** JSON text as a Python literal. Strings are respelled, since Python reads `\/` otherwise. */
export function asPython(text) {
  return text.replace(TOKEN, (token) =>
    token.startsWith('"') ? JSON.stringify(JSON.parse(token)) : (PYTHON_NAMES[token] ?? token),
  );
}

/**
 * The `[start, end]` of what a path of keys and indexes leads to in valid JSON text: a scalar
 * itself, or else the key or the opening bracket. Where the path breaks off, its last stop.
 */
export function findPath(text, path) {
  const tokens = [...text.matchAll(TOKEN)];
  const trail = []; // The key or index in each open object or array.
  let best,
    depth = -1;
  tokens.forEach(([token], at) => {
    const [before, after] = [tokens[at - 1]?.[0], tokens[at + 1]?.[0]];
    if (token === "}" || token === "]") trail.pop();
    else if (token === ",") trail[trail.length - 1] += typeof trail.at(-1) === "number" ? 1 : "";
    else if (after === ":") trail[trail.length - 1] = JSON.parse(token);
    else if (token !== ":") {
      const opens = token === "{" || token === "[";
      if (trail.length > depth && trail.every((step, i) => String(step) === path[i])) {
        [best, depth] = [tokens[opens && before === ":" ? at - 2 : at], trail.length];
      }
      if (opens) trail.push(token === "[" ? 0 : "");
    }
  });
  return best && [best.index, best.index + best[0].length];
}
