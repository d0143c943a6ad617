// Making and changing elements. A string always becomes text, and never markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** A screen reader says each change, so the same words are not set again. */
export function showText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

/** Sets a status line. `tone` is "quiet", "good", "warning" or "bad". */
export function say(id, text, tone = "quiet") {
  showText(id, text);
  $(id).className = tone;
}

/** The radio button of a group that has this value, or else the one that is checked. */
export function radio(group, value) {
  return $(group).querySelector(value ? `[value="${value}"]` : ":checked");
}

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
