/** The one state of the page. It lives in the address. */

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
  sortChanges: "-lost",
  sortSlices: "",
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
/** These change how the page looks, and not which items its list has. */
export const OF_PRESENTATION = [
  "panel",
  "search",
  "minObjects",
  "sort",
  "sortChanges",
  "sortSlices",
  "page",
  "open",
  "layers",
];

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
  const keepsPage = Object.keys(patch).every((key) => OF_PRESENTATION.includes(key));
  // A cell of the matrix names its own classes, so another class replaces it.
  const leavesCell = state.outcome === "cell" && "class" in patch && patch.class !== state.class;
  return {
    ...state,
    ...(keepsPage ? {} : { page: "1" }),
    ...(leavesCell ? { outcome: DEFAULTS.outcome, detail: "" } : {}),
    ...("outcome" in patch ? { detail: "" } : {}),
    ...patch,
  };
}
