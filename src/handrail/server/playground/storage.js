// What outlives the page. A browser may forbid storage or have it full, and the page works on.

// A proxy may put several servers under one origin.
const named = (name) => `handrail ${location.pathname} ${name}`;

/** `area` is "sessionStorage", which is this tab's own, or "localStorage". */
export function load(area, name) {
  try {
    return JSON.parse(window[area].getItem(named(name)));
  } catch {
    return null;
  }
}

/** Returns whether the value was kept. */
export function save(area, name, value) {
  try {
    window[area].setItem(named(name), JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
