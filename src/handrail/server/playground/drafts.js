// The fields, and the user's edits. Each preset keeps its own, so leaving one loses nothing.

import {$, radio} from "./dom.js";
import {PRESETS} from "./presets.js";
import {load, save} from "./storage.js";
import {TASKS} from "./tasks.js";

const BLANK = {kind: "json_schema", choice: "required", source: "", prompt: "", instructions: ""};
const SETTINGS = ["temperature", "limit", "finish"]; // These are the same for every preset.

// A tab resumes its own work, and a new tab the latest of any.
const state = load("sessionStorage", "drafts") ??
  load("localStorage", "drafts") ?? {
    task: "generate",
    presets: {}, // The one that each task shows.
    edits: {}, // By preset, for those that were edited.
    settings: {},
    wayBack: null, // The edits that last left the screen, and their preset.
  };

const presetsOf = (task) => Object.keys(PRESETS).filter((name) => PRESETS[name].task === task);
const preset = () =>
  [state.presets[state.task], ...presetsOf(state.task)].find((name) => name in PRESETS);
const original = () => ({...BLANK, ...PRESETS[preset()]});
const property = (id) => ($(id).type === "checkbox" ? "checked" : "value");
const read = (ids) => Object.fromEntries(ids.map((id) => [id, $(id)[property(id)]]));

/** Every field as it stands, by the id of its control. */
export const fields = () => ({task: state.task, ...read([...Object.keys(BLANK), ...SETTINGS])});

function showFields() {
  const values = {...original(), ...state.edits[preset()], ...state.settings};
  for (const id of [...Object.keys(BLANK), ...Object.keys(state.settings)]) {
    $(id)[property(id)] = values[id];
  }
  $("preset").value = preset();
}

function showTask() {
  radio("tasks", state.task).checked = true;
  for (const [id, text] of Object.entries(TASKS[state.task].words)) $(id).textContent = text;
  for (const part of document.querySelectorAll("[data-tasks]")) {
    part.hidden = !part.dataset.tasks.split(" ").includes(state.task);
    // A hidden number that is out of range would block the form, and could not say why.
    for (const input of part.querySelectorAll("[type=number]")) input.disabled = part.hidden;
  }
  $("preset").replaceChildren(...presetsOf(state.task).map((name) => new Option(name, name)));
  showFields();
}

function showEdited() {
  for (const option of $("preset").options) {
    option.text = option.value + (state.edits[option.value] ? " (edited)" : "");
  }
  $("reset").hidden = !state.edits[preset()];
  $("back").hidden = !presetsOf(state.task).includes(state.wayBack?.preset);
}

function keepEdits() {
  const edits = read(Object.keys(BLANK));
  const isEdited = Object.keys(edits).some((id) => edits[id] !== original()[id]);
  state.edits[preset()] = isEdited ? edits : undefined;
  if (state.wayBack?.preset === preset()) state.wayBack = null; // Going back would undo this edit.
}

function leaveWayBack() {
  const edits = state.edits[preset()];
  if (edits) state.wayBack = {preset: preset(), edits};
}

function choosePreset() {
  leaveWayBack();
  state.presets[state.task] = $("preset").value;
  if (state.wayBack?.preset === preset() && state.edits[preset()]) state.wayBack = null;
  showFields();
}

function reset() {
  leaveWayBack();
  state.edits[preset()] = undefined;
  showFields();
  $("preset").focus(); // The button is about to go.
}

function goBack() {
  const {preset: name, edits} = state.wayBack;
  state.wayBack = null;
  state.presets[state.task] = name;
  state.edits[name] = edits;
  showFields();
  $("preset").focus();
}

/** Shows the saved fields, and calls `changed` after each change to them. */
export function watchDrafts(changed) {
  function on(id, type, action) {
    $(id).addEventListener(type, () => {
      action();
      showEdited();
      save("localStorage", "drafts", state);
      if (!save("sessionStorage", "drafts", state)) {
        $("hint").textContent = "This browser cannot store your edits: a reload would lose them.";
      }
      changed();
    });
  }
  for (const id of Object.keys(BLANK)) on(id, "input", keepEdits);
  for (const id of SETTINGS) on(id, "input", () => (state.settings = read(SETTINGS)));
  on("preset", "change", choosePreset);
  on("reset", "click", reset);
  on("back", "click", goBack);
  on("tasks", "change", () => {
    state.task = radio("tasks").value;
    showTask();
  });
  showTask();
  showEdited();
}
