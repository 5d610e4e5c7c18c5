/** Filter and count rows. The matching was done in Python; a confidence only cuts its result. */

import { recent } from "./cache";
import type { Data, Detections, Model, Shapes } from "./data";
import { CORRECT, FALSE, has, MISSED, STATUS_COUNT, Status } from "./outcomes";
import { ALL, EVEN_UNLISTED, type Scope, type Side } from "./view";

const recentRows = recent<Int32Array>(24);
const recentCounts = recent<Counts>(24);

/** The rows of a table that lie in a scope, in their own order. */
export function rowsIn(data: Data, table: Shapes, scope: Scope): Int32Array {
  const owner = data.models.findIndex((model) => model.detections === table);
  return recentRows([owner, scope], () => findRows(data, table, scope));
}

/** A flag for each image. */
export function imagesIn(data: Data, slice: number): Uint8Array {
  const isMember = new Uint8Array(data.images.names.length);
  if (slice === ALL) return isMember.fill(1);
  for (const image of data.slices[slice].images) isMember[image] = 1;
  return isMember;
}

function findRows(data: Data, table: Shapes, { label, size, slice }: Scope): Int32Array {
  const { image, label: labels, sizes } = table;
  const isMember = imagesIn(data, slice);
  const rows = new Int32Array(image.length);
  let count = 0;
  for (let row = 0; row < image.length; row++) {
    if (label === ALL ? !data.isListed[labels[row]] : label >= 0 && labels[row] !== label) continue;
    if (isMember[image[row]] && (size === ALL || has(sizes[row], size))) rows[count++] = row;
  }
  return rows.subarray(0, count);
}

/** The length of the leading run that passes a test, by bisection. */
export function leading(length: number, passes: (index: number) => boolean): number {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function atLeast({ score }: Detections, rows: Int32Array, confidence: number): Int32Array {
  return rows.subarray(
    0,
    leading(rows.length, (at) => score[rows[at]] >= confidence),
  );
}

export function keptRows(data: Data, { model, confidence }: Side, scope: Scope): Int32Array {
  return atLeast(model.detections, rowsIn(data, model.detections, scope), confidence);
}

const nearDetections = new Map<Model, Int32Array>();

/** For each object, the best detection that has only the wrong class or place for it, or -1. */
function nearDetectionsOf(model: Model): Int32Array {
  const known = nearDetections.get(model);
  if (known) return known;
  const { status, object } = model.detections;
  const near = new Int32Array(model.objectStatus.length).fill(-1);
  for (let row = status.length - 1; row >= 0; row--) {
    const isNear = status[row] === Status.cls || status[row] === Status.loc;
    if (isNear && object[row] >= 0) near[object[row]] = row;
  }
  nearDetections.set(model, near);
  return near;
}

/** An object found only below the confidence is nearly found if a kept detection comes near it. */
export function objectStatus({ model, confidence }: Side, row: number): number {
  const [status, { score }] = [model.objectStatus[row], model.detections];
  if (status !== Status.found || score[model.objectDetection[row]] >= confidence) return status;
  return score[nearDetectionsOf(model)[row]] >= confidence ? Status.nearlyFound : Status.foundBelow;
}

/** The detection that explains an object's status, or -1. */
export function objectDetection(side: Side, row: number): number {
  const isNear = objectStatus(side, row) === Status.nearlyFound;
  return (isNear ? nearDetectionsOf(side.model) : side.model.objectDetection)[row];
}

/** The kept detections of the wrong class that either claim the scope's class or lie on it. */
export function confusedRows(data: Data, side: Side, scope: Scope): Int32Array {
  const { status, label, object } = side.model.detections;
  const isChosen = (own: number) =>
    scope.label === ALL ? data.isListed[own] : own === scope.label;
  return keptRows(data, side, { ...scope, label: EVEN_UNLISTED }).filter(
    (row) =>
      status[row] === Status.cls &&
      (isChosen(label[row]) || isChosen(data.objects.label[object[row]])),
  );
}

/** How many rows have each status, in each of several groups. */
export class Counts {
  constructor(private cells: Int32Array) {}

  of(mask: number, group = 0): number {
    let total = 0;
    for (let status = 0; status < STATUS_COUNT; status++) {
      if (has(mask, status)) total += this.cells[group * STATUS_COUNT + status];
    }
    return total;
  }
}

export function count(data: Data, side: Side, scope: Scope, by?: "label" | "image"): Counts {
  return recentCounts([side.model.letter, side.confidence, scope, by], () =>
    tally(data, side, scope, by),
  );
}

function tally(data: Data, side: Side, scope: Scope, by?: "label" | "image"): Counts {
  const groups = by === "label" ? data.classes.length : by ? data.images.names.length : 1;
  const cells = new Int32Array(groups * STATUS_COUNT);
  const { detections } = side.model;
  const kept = keptRows(data, side, scope);
  const groupOf = by && detections[by];
  for (let at = 0; at < kept.length; at++) {
    const row = kept[at];
    cells[(groupOf ? groupOf[row] * STATUS_COUNT : 0) + detections.status[row]]++;
  }
  const objectGroupOf = by && data.objects[by];
  const objectRows = rowsIn(data, data.objects, scope);
  for (let at = 0; at < objectRows.length; at++) {
    const row = objectRows[at];
    cells[(objectGroupOf ? objectGroupOf[row] * STATUS_COUNT : 0) + objectStatus(side, row)]++;
  }
  return new Counts(cells);
}

export function rates(tp: number, fp: number, fn: number) {
  return { precision: tp / (tp + fp), recall: tp / (tp + fn), f1: (2 * tp) / (2 * tp + fn + fp) };
}

export const ratesOf = (counts: Counts) =>
  rates(counts.of(CORRECT), counts.of(FALSE), counts.of(MISSED));
