// What outlives the page. A browser may forbid storage or have it full, and the page works on.

const named = (name) => `handrail ${location.pathname} ${name}`; // A proxy may hold several servers.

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
