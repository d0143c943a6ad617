// Checks the editor's text as it is typed, and says what is wrong with it.

import {Failure} from "./api.js";
import {reconnect} from "./connection.js";
import {$, say} from "./dom.js";
import {fields} from "./drafts.js";
import {showPlace} from "./place.js";
import {TASKS} from "./tasks.js";

const TYPING_MS = 200;

let judged; // The fields that the verdict is about.
let isOwed = false; // Their check failed through no fault of theirs.
let timer, controller;

function show(text, tone, failure) {
  say("verdict", text, tone);
  $("source").setAttribute("aria-invalid", tone === "bad");
  showPlace(failure);
}

/** The editor's title names the field already, and the marked place shows where. */
function reason({message}, {task, kind, source}) {
  const isEbnf = task === "generate" && kind === "lark" && source.includes("::=");
  const advice = isEbnf ? "\nRules with ::= are EBNF: choose that kind." : "";
  return message.replace(/^(json_schema|regex|choice|ebnf|lark|structural_tag): /, "") + advice;
}

async function check(given, signal) {
  try {
    const {passed, notes} = await TASKS[given.task].check(given, signal);
    const lines = [passed, ...notes.map((note) => `Warning: ${note}`)];
    if (!signal.aborted) show(lines.join("\n"), notes.length ? "warning" : "good");
  } catch (failure) {
    if (signal.aborted) return;
    if (!(failure instanceof Failure)) throw failure;
    if (failure.blame === "input") return show(reason(failure, given), "bad", failure);
    isOwed = true;
    show(`Not checked. ${failure.message}`, "warning");
    reconnect(failure);
  }
}

/** Checks the editor's text, unless the verdict on the page is already about it. */
export function updateVerdict() {
  const given = fields();
  const subject = JSON.stringify([given.task, given.kind, given.choice, given.source]);
  if (subject === judged && !isOwed) return;
  if (subject !== judged) show("Checking…", "quiet");
  [judged, isOwed] = [subject, false];
  clearTimeout(timer);
  controller?.abort();
  controller = new AbortController();
  timer = setTimeout(check, TYPING_MS, given, controller.signal);
}
