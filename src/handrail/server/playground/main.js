// Starts the page, and joins its parts.

import {watchConnection} from "./connection.js";
import {$} from "./dom.js";
import {watchDrafts} from "./drafts.js";
import {allowImages, watchImages} from "./images.js";
import {forgetKeyFailure, start, stop, updateSummary} from "./run.js";
import {updateVerdict} from "./verdict.js";
import {updateViews, watchViews} from "./views.js";

function update() {
  updateVerdict();
  updateSummary();
  updateViews();
}

watchDrafts(update);
watchImages(update);
watchViews();
watchConnection((model) => {
  if (model) {
    allowImages(model.input_modalities.includes("image"));
    forgetKeyFailure();
  }
  update();
});
update();

$("fields").addEventListener("submit", (event) => {
  event.preventDefault();
  start();
});
// The second click of a double click may come after a short run has ended.
$("generate").addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
$("stop").addEventListener("click", stop);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (!event.repeat) $("fields").requestSubmit();
  }
});
