// Runs the task, one request at a time, and says when the output is no longer that of the fields.

import {Failure} from "./api.js";
import {reconnect} from "./connection.js";
import {$, radio, say} from "./dom.js";
import {fields} from "./drafts.js";
import {images} from "./images.js";
import {write} from "./json.js";
import {clearOutput} from "./output.js";
import {TASKS} from "./tasks.js";

const OLD_OUTPUT = "Old output: the fields have changed since this run began.";

/**
 * The latest run: its `task` and `request`; `origin`, the fields' own request when it began;
 * its `summary`; and `controller`, until it ends.
 */
let latest;

const currentRequest = (given = images()) => TASKS[fields().task].request(fields(), given);

/** Equal for fields that would send the same request, or fail to in the same way. */
function origin() {
  try {
    const standIns = images().map(({id}) => ({url: id})); // A photo is slow to compare.
    return write(currentRequest(standIns));
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
    return failure.message;
  }
}

const isCurrent = () => latest?.origin === origin();

/** The request of the output on the page, which may be a later turn, or else that of the fields. */
export const shownRequest = () => (isCurrent() && latest.request) || currentRequest();

export function updateSummary() {
  if (!latest) return;
  const isRunning = Boolean(latest.controller);
  const isOld = !isCurrent();
  const hasOldOutput = isOld && (isRunning || $("output").hasChildNodes() || !$("thinking").hidden);
  if (hasOldOutput) say("summary", OLD_OUTPUT, "warning");
  else say("summary", isOld ? "" : latest.summary.text, latest.summary.tone);
  $("old").hidden = !hasOldOutput;
  $("reply").classList.toggle("old", hasOldOutput);
  $("output").setAttribute("aria-busy", isRunning); // A screen reader waits, then reads it whole.
  if (!isRunning && document.activeElement === $("stop")) $("generate").focus();
  $("stop").hidden = !isRunning;
  $("generate").setAttribute("aria-disabled", isRunning);
}

/** Sends `request`, or if there is none, that of the fields. */
async function send(run, request) {
  run.controller = new AbortController();
  const {signal} = run.controller;
  const proceed = (next) => send(run, next);
  run.summary = {text: "Running…"};
  clearOutput();
  updateSummary();
  try {
    run.request = request ?? currentRequest();
    run.summary = await TASKS[run.task].answer(run.request, signal, proceed);
  } catch (failure) {
    const summary = {text: failure.message, tone: "bad", blame: failure.blame};
    run.summary = signal.aborted ? {text: "Stopped."} : summary;
    if (!signal.aborted) reconnect(failure);
  }
  run.controller = null;
  updateSummary();
}

export function start() {
  if (latest?.controller) return;
  latest = {task: fields().task, origin: origin()};
  radio("views", "reply").click();
  $("result").scrollIntoView({block: "nearest"});
  send(latest);
}

export const stop = () => latest?.controller?.abort();

/** The complaint of a run that had no key, or a wrong one, goes once the key is right. */
export function forgetKeyFailure() {
  if (latest?.summary.blame === "key") latest.summary = {text: "The API key is accepted."};
  updateSummary();
}
