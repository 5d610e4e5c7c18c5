/** The state, resolved against the data. Anything in the address that makes no sense is dropped. */

import type { Data, Model } from "./data";
import type { Outcome } from "./outcomes";
import type { Patch, State } from "./state";

export const ALL = -1;
/** In place of a class: also those that were left out of the evaluation. */
export const EVEN_UNLISTED = -2;

/** Indices into the data's classes, sizes and slices, or `ALL`. */
export interface Scope {
  label: number;
  size: number;
  slice: number;
}

/** A model at a confidence. */
export interface Side {
  model: Model;
  confidence: number;
}

export interface View {
  data: Data;
  state: State;
  scope: Scope;
  sides: Side[];
  side: Side;
  outcomes: Map<string, Outcome>;
  outcomeKey: string;
  outcome: Outcome;
}

export function parseNumber(text: string): number {
  const number = text.trim() ? Number(text.replace(",", ".")) : Number.NaN;
  return Number.isFinite(number) ? number : Number.NaN;
}

function confidenceOf(text: string, model: Model): number {
  if (text === "any") return -Infinity;
  const number = parseNumber(text);
  return Number.isNaN(number) ? model.best : number;
}

export function withConfidence(model: Model, confidence: number | "any" | ""): Patch {
  return { [`confidence${model.letter}`]: String(confidence) };
}

export const listedClasses = (data: Data) =>
  [...data.classes.keys()].filter((label) => data.isListed[label]);

export function resolve(data: Data, outcomes: Map<string, Outcome>, state: State): View {
  const texts = [state.confidenceA, state.confidenceB];
  const sides = data.models.map((model, at) => ({
    model,
    confidence: confidenceOf(texts[at], model),
  }));
  const outcomeKey = outcomes.has(state.outcome) ? state.outcome : "errors";
  return {
    data,
    state,
    scope: {
      label: listedClasses(data).find((label) => data.classes[label] === state.class) ?? ALL,
      size: data.sizes.findIndex((size) => size.name === state.size),
      slice: data.slices.findIndex((slice) => slice.name === state.slice),
    },
    sides,
    side: sides.find((side) => side.model.letter === state.model) ?? sides[0],
    outcomes,
    outcomeKey,
    outcome: outcomes.get(outcomeKey) as Outcome,
  };
}

/** Where a class stands in the figures per class, which end with the mean. */
export const classEntry = (data: Data, label: number) =>
  label === ALL ? data.classes.length : label;

export function apOf(data: Data, model: Model, { label, size, slice }: Scope): number {
  const block = (slice + 1) * (data.sizes.length + 1) + size + 1;
  return model.ap[block * (data.classes.length + 1) + classEntry(data, label)];
}

/** Intervals, costs and the AP at each overlap exist only for all sizes and images together. */
export const isWhole = (scope: Scope) => scope.size === ALL && scope.slice === ALL;
