// The choice between the reply and its request, and the button that copies either.

import {Failure} from "./api.js";
import {$, radio} from "./dom.js";
import {shownRequest} from "./run.js";
import {SNIPPETS} from "./snippets.js";

const COPIED_MS = 1500;

const view = () => radio("views").value;
const snippet = () => SNIPPETS[view()](shownRequest(), !$("access").hidden);

export function updateViews() {
  $("reply").hidden = view() !== "reply";
  $("snippet").hidden = view() === "reply";
  $("copy").disabled = false;
  if (view() === "reply") return;
  try {
    $("snippet").textContent = snippet().replace(
      /(;base64,)[\w+/=]{200,}/g,
      "$1… (Copy takes all of it)",
    );
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
    $("snippet").textContent = failure.message;
    $("copy").disabled = true;
  }
}

/** `navigator.clipboard` is missing on plain HTTP, which is what the server speaks. */
function copy(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  $("copy").textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  document.removeEventListener("copy", fill);
  setTimeout(() => ($("copy").textContent = "Copy"), COPIED_MS);
}

export function watchViews() {
  $("views").addEventListener("change", updateViews);
  $("copy").addEventListener("click", () =>
    copy(view() === "reply" ? $("output").textContent : snippet()),
  );
}
