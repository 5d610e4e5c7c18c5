/** Keeping the reader's place: what is in sight, and where the keyboard is. */

import { useLayoutEffect, useState } from "preact/hooks";
import { currentState, drawn, watch } from "../model/history";
import { address, type State } from "../model/state";
import { usePage } from "./context";

const byId = (id: string) => document.getElementById(id) as HTMLElement;

/** The state in the address, which redraws the page as it changes. */
export function useAddress(): State {
  const [state, setState] = useState(currentState);
  // A shared link is about the explorer, not about the summary above it.
  useLayoutEffect(
    () => watch(setState, () => location.hash && byId("explorer").scrollIntoView()),
    [],
  );
  useLayoutEffect(drawn, [state]);
  return state;
}

/** Bring the first crops into sight. On a desk they stay beside the panel, so it seldom moves. */
export function revealPictures(): void {
  const pictures = byId("pictures");
  pictures.scrollTop = 0;
  const highest = Number.parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop);
  const { top } = pictures.getBoundingClientRect();
  if (top < (highest || 0) - 1 || top > innerHeight * 0.6) pictures.scrollIntoView();
}

/** Put the keyboard on a crop, or else on the first, or else on the list's heading. */
export function focusCrop(token = ""): void {
  const tiles = [...document.querySelectorAll<HTMLElement>(".tile")];
  (tiles.find((each) => each.dataset.token === token) ?? tiles[0] ?? byId("list-title")).focus();
}

export function SkipLink() {
  return (
    <button type="button" class="skip" onClick={() => focusCrop()}>
      Skip to the pictures
    </button>
  );
}

/** Says what the address asks for that this page does not have, as after a link to another report. */
export function NotFound({ missing }: { missing: (keyof State)[] }) {
  const { state } = usePage();
  const asked = missing.filter((key) => state[key]);
  if (asked.length === 0) return null;
  const without = { ...state, ...Object.fromEntries(asked.map((key) => [key, ""])) };
  return (
    <p class="not-found" id="not-found" role="alert">
      This page has no {asked.map((key) => `${key} “${state[key]}”`).join(" and no ")}, so that
      filter is not applied. <a href={address(without)}>Dismiss</a>
    </p>
  );
}

const STEPS: Record<string, [number, number]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

export const controlsIn = (parent: Element) => [
  ...parent.querySelectorAll<HTMLElement>("a, button"),
];

/** Make a table one stop for Tab: at the control in focus, or the one that last was, or its first. */
export function keepOneStop(table: Element): void {
  const controls = controlsIn(table);
  const stop =
    controls.find((each) => each === document.activeElement) ??
    controls.find((each) => each.getAttribute("tabindex") === "0") ??
    controls[0];
  for (const each of controls) each.tabIndex = each === stop ? 0 : -1;
}

/** Move to the nearest control of a table in an arrow key's direction. */
export function moveInTable(event: KeyboardEvent): void {
  const cell = (event.target as Element).closest<HTMLTableCellElement>("td, th");
  if (!cell || !Object.hasOwn(STEPS, event.key) || event.altKey) return;
  const [down, across] = STEPS[event.key];
  const rowOf = (each: Element) => (each.closest("tr") as HTMLTableRowElement).rowIndex;
  const columnOf = (each: Element) => (each.closest("td, th") as HTMLTableCellElement).cellIndex;
  const candidates = controlsIn(event.currentTarget as Element)
    .map((each) => ({
      each,
      rows: rowOf(each) - rowOf(cell),
      columns: columnOf(each) - cell.cellIndex,
    }))
    .filter(({ rows, columns }) => (down ? rows * down > 0 : rows === 0 && columns * across > 0))
    .sort(
      (a, b) => Math.abs(a.rows) - Math.abs(b.rows) || Math.abs(a.columns) - Math.abs(b.columns),
    );
  event.preventDefault();
  candidates[0]?.each.focus();
}
