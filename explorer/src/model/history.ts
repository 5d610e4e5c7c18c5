/** The state in the browser's history, so that reload, Back and links keep it and the reader's place. */

import { address, type Patch, parse, patched, type State } from "./state";

const SAVE_AFTER = 200; // milliseconds without scrolling. Browsers limit how often it may be saved.

/** What an entry of the history holds besides its address. */
interface Entry {
  /** How far the page and each of its scrollers are scrolled. */
  scroll?: number[];
  /** Its viewer was opened from the entry before. */
  isOverList?: boolean;
}

let current = parse(location.hash);
let listener = (_state: State) => {};
let afterDrawing: (() => void) | null = null;
let isLeavingViewer = false;

export const currentState = () => current;

const scrollers = () => [
  document.documentElement,
  ...document.querySelectorAll(".gallery, .scroller"),
];

function saveScroll(): void {
  const scroll = scrollers().map((each) => each.scrollTop);
  if (!isLeavingViewer) history.replaceState({ ...history.state, scroll }, "");
}

function restoreScroll(): void {
  const { scroll }: Entry = history.state ?? {};
  if (!scroll) return;
  scrollers().forEach((each, at) => {
    each.scrollTop = scroll[at] ?? 0;
  });
}

/** The page calls this once it shows a new state. */
export function drawn(): void {
  afterDrawing?.();
  afterDrawing = null;
}

/**
 * "push" makes a step that Back undoes. "preview" leaves the address alone, as during a drag.
 * A visit to the viewer is one step, which closing it takes back.
 */
export function update(
  patch: Patch,
  how: "push" | "replace" | "preview" = "push",
  then?: () => void,
): void {
  const wasOpen = Boolean(current.open);
  current = patched(current, patch);
  afterDrawing = then ?? null;
  const hash = address(current);
  if (how !== "preview" && hash !== location.hash && !isLeavingViewer) {
    saveScroll();
    const entry: Entry = history.state;
    isLeavingViewer = wasOpen && !current.open && Boolean(entry.isOverList);
    if (isLeavingViewer) history.back();
    else if (how === "replace" || wasOpen) history.replaceState(entry, "", hash);
    else history.pushState({ scroll: entry.scroll, isOverList: Boolean(current.open) }, "", hash);
  }
  listener(current);
}

/** Goes where a link leads, unless the click asks for another tab or window. */
export function follow(event: MouseEvent, then?: () => void): void {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  update(parse((event.currentTarget as HTMLAnchorElement).hash), "push", then);
}

function moved(): void {
  if (isLeavingViewer) {
    // The list's entry takes over what changed meanwhile, such as the page that was reached.
    isLeavingViewer = false;
    if (current.open) history.pushState({ isOverList: true }, "", address(current));
    else history.replaceState(history.state, "", address(current));
  } else if (address(parse(location.hash)) !== address(current)) {
    current = parse(location.hash);
    afterDrawing = restoreScroll;
    listener(current);
  }
}

/** `onArrival` is for a page that was opened afresh, and has no place to return to. */
export function watch(onChange: (state: State) => void, onArrival: () => void): void {
  listener = onChange;
  history.scrollRestoration = "manual";
  addEventListener("popstate", moved);
  addEventListener("hashchange", () => isLeavingViewer || moved());
  let timer = 0;
  const saveSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(saveScroll, SAVE_AFTER);
  };
  addEventListener("scroll", saveSoon, true);
  addEventListener("beforeunload", saveScroll);
  afterDrawing = history.state?.scroll ? restoreScroll : onArrival;
}
