// The images of the prompt: chosen, pasted or dropped.

import {$, element, say} from "./dom.js";

// They are kept in the tab's history, since one photo would overfill its storage.
let attached = history.state?.images ?? [];
let areRead = false;
let changed;

/** Each has an `id`, a `name` and a data `url`. */
export const images = () => attached;

export function allowImages(allowed) {
  areRead = allowed;
  $("attach").disabled = !allowed;
  say("image-note", allowed ? "" : "This model reads no images.");
}

function show() {
  $("images").replaceChildren(
    ...attached.map((image) => {
      const label = `Remove ${image.name}`;
      const remove = element("button", {type: "button", "aria-label": label}, "×");
      remove.addEventListener("click", () => {
        keep(attached.filter((other) => other !== image));
        $("prompt").focus();
      });
      return element("li", {}, element("img", {src: image.url, alt: image.name}), remove);
    }),
  );
}

function keep(kept) {
  attached = kept;
  try {
    history.replaceState({images: attached}, "");
  } catch {
    say("image-note", "These images are too large to outlast a reload.", "warning");
  }
  show();
  changed();
}

const dataUrl = (file) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.addEventListener("loadend", () => resolve(reader.result));
    reader.readAsDataURL(file);
  });

async function add(files) {
  if (!areRead) return say("image-note", "This model reads no images.", "warning");
  say("image-note", "");
  for (const file of files) {
    const url = file.type.startsWith("image/") && (await dataUrl(file));
    if (url) keep([...attached, {id: Math.random(), name: file.name, url}]);
    else say("image-note", `${file.name} cannot be read as an image.`, "bad");
  }
}

/** Calls `callback` whenever an image is added or removed. */
export function watchImages(callback) {
  changed = callback;
  $("attach").addEventListener("click", () => $("files").click());
  $("files").addEventListener("change", () => {
    add([...$("files").files]);
    $("files").value = ""; // The same file may be chosen again.
  });
  for (const type of ["paste", "drop"]) {
    $("prompt").addEventListener(type, (event) => {
      const {files, types} = event.clipboardData ?? event.dataTransfer;
      // A spreadsheet copies its cells both as text and as a picture.
      if (!files.length || types.includes("text/plain") || $("attach").closest("[hidden]")) return;
      event.preventDefault();
      add([...files]);
    });
  }
  show();
}
