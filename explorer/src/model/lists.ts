/** The items behind each number, worst first. */

import { recent } from "./cache";
import { cellItems } from "./confusion";
import { atLeast, confusedRows, imagesIn, keptRows, objectStatus, rowsIn } from "./counting";
import type { Finding, Shapes } from "./data";
import { DETECTION, FINDING, IMAGE, type Item, item, OBJECT, rowOf, tokenOf, typeOf } from "./item";
import { type Change, FALSE, has, isChange, MISSED, Status } from "./outcomes";
import type { Patch } from "./state";
import { binBounds } from "./thresholds";
import { ALL, type Scope, type Side, type View } from "./view";

/** The model whose detections the list holds. */
export function listedSide({ outcomeKey, sides, side }: View): Side {
  return outcomeKey === "fp-added" ? sides[1] : outcomeKey === "fp-removed" ? sides[0] : side;
}

function tableOf(view: View, each: Item): Shapes {
  return typeOf(each) === OBJECT ? view.data.objects : listedSide(view).model.detections;
}

/** The item's image, or undefined if there is no such item. */
export function imageOf(view: View, each: Item): number | undefined {
  const row = rowOf(each);
  if (typeOf(each) === IMAGE) return row < view.data.images.names.length ? row : undefined;
  return typeOf(each) === FINDING
    ? view.side.model.findings[row]?.image
    : tableOf(view, each).image[row];
}

function changeItems({ data, sides }: View, change: Change, scope: Scope): Item[] {
  const [having, lacking] =
    change === "lost" || change === "fp-removed" ? sides : [sides[1], sides[0]];
  const { detections, objectDetection, twin } = having.model;
  if (change === "lost" || change === "gained") {
    const rows = rowsIn(data, data.objects, scope).filter(
      (row) =>
        objectStatus(having, row) === Status.found && has(MISSED, objectStatus(lacking, row)),
    );
    rows.sort((a, b) => objectDetection[a] - objectDetection[b]);
    return Array.from(rows, (row) => item(OBJECT, row));
  }
  const items: Item[] = [];
  const kept = keptRows(data, having, scope);
  for (let at = 0; at < kept.length; at++) {
    const other = twin?.[kept[at]] ?? -1;
    const isShared = other >= 0 && lacking.model.detections.score[other] >= lacking.confidence;
    if (!isShared && has(FALSE, detections.status[kept[at]])) items.push(item(DETECTION, kept[at]));
  }
  return items;
}

/** The rows of the findings that pass the filters. An empty `kind` is any. */
export function findingRows({ data, side, scope }: View, kind: string): number[] {
  const { findings, detections } = side.model;
  const isMember = imagesIn(data, scope.slice);
  const sizesOf = (each: Finding) =>
    each.object >= 0 ? data.objects.sizes[each.object] : detections.sizes[each.detection];
  const passes = (each: Finding) =>
    (!kind || each.kind === kind) &&
    isMember[each.image] &&
    (scope.label === ALL || each.label === scope.label) &&
    (scope.size === ALL || has(sizesOf(each), scope.size));
  return [...findings.keys()].filter((row) => passes(findings[row]));
}

/** Opens the first of some findings of a kind, those with a picture first. Null for none. */
export function reviewFrom({ data, side }: View, kind: string, rows: number[]): Patch | null {
  const row = rows.find((each) => data.pictures[side.model.findings[each].image]) ?? rows[0];
  if (row === undefined) return null;
  return { outcome: "audit", detail: kind, view: "objects", open: tokenOf(item(FINDING, row)) };
}

function detectionItems({ side, outcome: { mask } }: View, rows: Int32Array): Int32Array {
  const { status, overlap } = side.model.detections;
  const items = new Int32Array(rows.length);
  const correctByOverlap: Item[][] = Array.from({ length: 1001 }, () => []);
  let length = 0;
  for (let at = 0; at < rows.length; at++) {
    const row = rows[at];
    if (!has(mask, status[row])) continue;
    if (status[row] === Status.correct) correctByOverlap[overlap[row]].push(item(DETECTION, row));
    else items[length++] = item(DETECTION, row);
  }
  for (const alike of correctByOverlap) {
    items.set(alike, length);
    length += alike.length;
  }
  return items.subarray(0, length);
}

function objectItems({ data, side, scope, outcome: { mask } }: View): Int32Array {
  const [missed, found]: Item[][] = [[], []];
  const rows = rowsIn(data, data.objects, scope);
  for (let at = 0; at < rows.length; at++) {
    const status = objectStatus(side, rows[at]);
    if (has(mask, status)) (status === Status.found ? found : missed).push(item(OBJECT, rows[at]));
  }
  return new Int32Array(missed.concat(found));
}

function inTurn(first: Int32Array, second: Int32Array): Int32Array {
  const items = new Int32Array(first.length + second.length);
  const shared = Math.min(first.length, second.length);
  for (let at = 0; at < shared; at++) {
    items[2 * at] = first[at];
    items[2 * at + 1] = second[at];
  }
  items.set((first.length > shared ? first : second).subarray(shared), 2 * shared);
  return items;
}

const recentLists = recent<Int32Array>(12);

function listItems(view: View): Int32Array {
  const { state, sides, scope, outcomeKey } = view;
  const key = [outcomeKey, state.detail, state.model, sides.map((side) => side.confidence), scope];
  return recentLists(key, () => new Int32Array(findItems(view)));
}

function findItems(view: View): ArrayLike<Item> {
  const { data, side, scope, state, outcomeKey } = view;
  if (isChange(outcomeKey)) return changeItems(view, outcomeKey, scope);
  if (outcomeKey === "cell") return cellItems(view);
  if (outcomeKey === "confused")
    return confusedRows(data, side, scope).map((row) => item(DETECTION, row));
  if (outcomeKey === "audit")
    return findingRows(view, state.detail).map((row) => item(FINDING, row));
  if (outcomeKey === "bin") {
    const { low, high } = binBounds(Number(state.detail));
    const rows = keptRows(data, { ...side, confidence: low }, scope);
    return detectionItems(view, rows.subarray(atLeast(side.model.detections, rows, high).length));
  }
  return inTurn(detectionItems(view, keptRows(data, side, scope)), objectItems(view));
}

/** What the grid shows, and the viewer steps through. */
export interface Listing {
  items: Int32Array;
  /** The same, with any that are hidden for having no picture. */
  entries: Int32Array;
  /** How many detections, objects or findings pass the filters. */
  total: number;
  /** How many entries have no picture, whether or not `items` has them. */
  unpictured: number;
  canHideUnpictured: boolean;
  perImage: Int32Array;
}

export function listing(view: View): Listing {
  const { data, state, outcomeKey } = view;
  const all = listItems(view);
  const perImage = new Int32Array(data.images.names.length);
  const imageColumns = [listedSide(view).model.detections.image, data.objects.image];
  const imageFor = (each: Item) => imageColumns[typeOf(each)]?.[rowOf(each)] ?? imageOf(view, each);
  const images: number[] = [];
  for (let at = 0; at < all.length; at++) {
    const image = imageFor(all[at]);
    if (perImage[image]++ === 0) images.push(image);
  }
  const byImage = state.view === "images";
  if (byImage && outcomeKey !== "audit") images.sort((a, b) => perImage[b] - perImage[a]);
  const entries = byImage ? Int32Array.from(images, (image) => item(IMAGE, image)) : all;
  let unpictured = 0;
  for (const image of images)
    if (!data.pictures[image]) unpictured += byImage ? 1 : perImage[image];
  const canHideUnpictured = unpictured > 0 && unpictured < entries.length;
  const hides = canHideUnpictured && !state.unpictured;
  const items = hides ? entries.filter((each) => data.pictures[imageFor(each)]) : entries;
  return { items, entries, total: all.length, unpictured, canHideUnpictured, perImage };
}

/** How many items each class has, and then the total. */
export function countsByClass(view: View): Int32Array {
  const counts = new Int32Array(view.data.classes.length + 1);
  const items = listItems(view);
  const labels = [listedSide(view).model.detections.label, view.data.objects.label];
  for (let at = 0; at < items.length; at++) {
    const each = items[at];
    counts[labels[typeOf(each)]?.[rowOf(each)] ?? view.side.model.findings[rowOf(each)].label]++;
  }
  counts[view.data.classes.length] = items.length;
  return counts;
}
