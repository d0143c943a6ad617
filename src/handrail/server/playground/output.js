// The parts of the reply's pane that every task fills.

import {$, element} from "./dom.js";

export function clearOutput() {
  for (const id of ["warnings", "reasoning", "output", "details"]) $(id).replaceChildren();
  $("thinking").hidden = true;
  delete $("output").dataset.empty;
}

export function showWarnings(warnings = []) {
  $("warnings").append(...warnings.map((warning) => element("li", {}, `Warning: ${warning}`)));
}
