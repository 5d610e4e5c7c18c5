/** The one state of the page. It lives in the address, so reload, Back and links keep it. */

export const DEFAULTS = {
  panel: "classes",
  // Filters
  model: "A",
  class: "",
  outcome: "errors",
  size: "",
  slice: "",
  /** Empty for the model's best F1, "any" for every detection, or a number. */
  confidenceA: "",
  confidenceB: "",
  /** Which cell, score bin or kind of finding, for the outcomes that need one. */
  detail: "",
  // The class table
  search: "",
  minObjects: "1",
  sort: "ap",
  // The pictures
  view: "objects",
  unpictured: "",
  page: "1",
  open: "",
  /** The viewer's layers that are switched from their usual setting. */
  layers: "",
};

export type State = typeof DEFAULTS;
export type Patch = Partial<State>;

const KEYS = Object.keys(DEFAULTS) as (keyof State)[];
const KEEP_THE_PAGE = new Set(["panel", "search", "minObjects", "sort", "page", "open", "layers"]);

export function parse(hash: string): State {
  const given = new URLSearchParams(hash.slice(1));
  const state = { ...DEFAULTS };
  for (const key of KEYS) state[key] = given.get(key) ?? DEFAULTS[key];
  return state;
}

/** The panel is always named, because a browser scrolls to the top for a bare "#". */
export function address(state: State): string {
  const changed = KEYS.filter((key) => key === "panel" || state[key] !== DEFAULTS[key]);
  return `#${new URLSearchParams(changed.map((key) => [key, state[key]]))}`;
}

export function patched(state: State, patch: Patch): State {
  const keepsPage = Object.keys(patch).every((key) => KEEP_THE_PAGE.has(key));
  return {
    ...state,
    ...(keepsPage ? {} : { page: "1" }),
    ...("outcome" in patch ? { detail: "" } : {}),
    ...patch,
  };
}

let current = parse(location.hash);
let listener = (_state: State) => {};

export function watch(onChange: (state: State) => void): void {
  listener = onChange;
  addEventListener("hashchange", () => {
    current = parse(location.hash);
    listener(current);
  });
  listener(current);
}

/** "push" makes a step that Back undoes. "preview" leaves the address alone, as during a drag. */
export function update(patch: Patch, how: "push" | "replace" | "preview" = "push"): void {
  current = patched(current, patch);
  const hash = address(current);
  if (how === "push" && hash !== location.hash) history.pushState(null, "", hash);
  if (how === "replace") history.replaceState(null, "", hash);
  listener(current);
}
