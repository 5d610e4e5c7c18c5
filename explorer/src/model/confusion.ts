/** The confusion matrix at any confidence, from the pairs that Python found. */

import { keptRows, objectStatus, rowsIn } from "./counting";
import { DETECTION, type Item, item, OBJECT } from "./item";
import { FALSE, has, MISSED, Status } from "./outcomes";
import { ALL, EVEN_UNLISTED, type View } from "./view";

const MATRIX_CLASSES = 12;
const BACKGROUND = -1;
/** The classes that the matrix has no room for, pooled. */
export const OTHERS = -2;
/** The column for one pooled class taken for another, which the diagonal would count as correct. */
const EACH_OTHER = -3;

type Visitor = (actual: number, predicted: number, each: Item) => void;

/** With a class chosen, only its row and its column. A pair has the size of its object. */
function forEachEntry({ data, side, scope }: View, visit: Visitor): void {
  const { detections, confusions } = side.model;
  const { objects } = data;
  const confusedWith = new Int32Array(detections.score.length).fill(-1);
  const isConfused = new Uint8Array(objects.label.length);
  confusions.detection.forEach((row, at) => {
    const isAboveLow = confusions.low[at] < side.confidence || confusions.low[at] === -Infinity;
    if (isAboveLow && side.confidence <= confusions.high[at]) {
      confusedWith[row] = confusions.object[at];
      isConfused[confusions.object[at]] = 1;
    }
  });
  const offer = (actual: number, predicted: number, sizes: number, each: Item) => {
    const isOfClass =
      scope.label === ALL
        ? data.isListed[actual] || data.isListed[predicted]
        : actual === scope.label || predicted === scope.label;
    if (isOfClass && (scope.size === ALL || has(sizes, scope.size))) visit(actual, predicted, each);
  };
  const inSlice = { ...scope, label: EVEN_UNLISTED, size: ALL };
  const kept = keptRows(data, side, inSlice);
  for (let at = 0; at < kept.length; at++) {
    const row = kept[at];
    const label = detections.label[row];
    const object = confusedWith[row];
    const each = item(DETECTION, row);
    if (object >= 0) offer(objects.label[object], label, objects.sizes[object], each);
    else if (has(FALSE, detections.status[row]))
      offer(BACKGROUND, label, detections.sizes[row], each);
    else if (detections.status[row] === Status.correct)
      offer(label, label, detections.sizes[row], each);
  }
  for (const row of rowsIn(data, objects, inSlice)) {
    if (!isConfused[row] && has(MISSED, objectStatus(side, row))) {
      offer(objects.label[row], BACKGROUND, objects.sizes[row], item(OBJECT, row));
    }
  }
}

/** The object that a detection is confused with at the confidence, or -1. */
export function confusedObject({ side }: View, row: number): number {
  const { detection, object, low, high } = side.model.confusions;
  const confidence = Math.max(side.confidence, -Number.MAX_VALUE);
  const at = detection.findIndex(
    (each, at) => each === row && low[at] < confidence && confidence <= high[at],
  );
  return at < 0 ? -1 : object[at];
}

export interface Matrix {
  /** The classes with the most errors, then any `OTHERS`, then `BACKGROUND`. */
  labels: number[];
  /** The same, with any `EACH_OTHER` before the background. */
  columns: number[];
  counts: number[][];
  /** One class taken for another, commonest first. */
  pairs: { actual: number; predicted: number; count: number }[];
}

/** The row and the column of a pair of classes, where those that are not `named` are pooled. */
function cellOf(actual: number, predicted: number, named: Set<number>): [number, number] {
  const [row, column] = [actual, predicted].map((label) => (named.has(label) ? label : OTHERS));
  return [row, row === column && actual !== predicted ? EACH_OTHER : column];
}

export function confusionMatrix(view: View): Matrix {
  const classCount = view.data.classes.length;
  const [found, missed, invented] = [0, 0, 0].map(() => new Int32Array(classCount));
  const confused = new Map<number, number>();
  forEachEntry(view, (actual, predicted) => {
    if (actual === BACKGROUND) invented[predicted]++;
    else if (predicted === BACKGROUND) missed[actual]++;
    else if (actual === predicted) found[actual]++;
    else
      confused.set(
        actual * classCount + predicted,
        (confused.get(actual * classCount + predicted) ?? 0) + 1,
      );
  });
  const pairs = [...confused]
    .sort(([keyA, countA], [keyB, countB]) => countB - countA || keyA - keyB)
    .map(([key, count]) => ({
      actual: Math.floor(key / classCount),
      predicted: key % classCount,
      count,
    }));
  const errors = missed.map((count, label) => count + invented[label]);
  for (const { actual, predicted, count } of pairs) {
    errors[actual] += count;
    errors[predicted] += count;
  }
  const occurring = [...errors.keys()].filter((label) => errors[label] || found[label]);
  const shown = [...occurring].sort((a, b) => errors[b] - errors[a]).slice(0, MATRIX_CLASSES);
  const labels = [
    ...shown.sort((a, b) => a - b),
    ...(shown.length < occurring.length ? [OTHERS] : []),
    BACKGROUND,
  ];
  const named = new Set(labels);
  const hasPooledPair = pairs.some((each) => !named.has(each.actual) && !named.has(each.predicted));
  const columns = [...labels.slice(0, -1), ...(hasPooledPair ? [EACH_OTHER] : []), BACKGROUND];
  const counts = labels.map(() => columns.map(() => 0));
  const add = (actual: number, predicted: number, count: number) => {
    const [row, column] = cellOf(actual, predicted, named);
    counts[labels.indexOf(row)][columns.indexOf(column)] += count;
  };
  for (const label of occurring) {
    add(label, label, found[label]);
    add(label, BACKGROUND, missed[label]);
    add(BACKGROUND, label, invented[label]);
  }
  for (const { actual, predicted, count } of pairs) add(actual, predicted, count);
  return { labels, columns, counts, pairs };
}

/** The actual and the predicted class that the address names. */
export function chosenCell({ state }: View): [number, number] {
  const [actual, predicted] = state.detail.split("_").map(Number);
  return [actual, predicted];
}

export function cellItems(view: View): Item[] {
  const [row, column] = chosenCell(view);
  const isPooled = [row, column].some((label) => label === OTHERS || label === EACH_OTHER);
  const named = new Set(isPooled ? confusionMatrix(view).labels : [row, column]);
  const items: Item[] = [];
  forEachEntry(view, (actual, predicted, each) => {
    const cell = cellOf(actual, predicted, named);
    if (cell[0] === row && cell[1] === column) items.push(each);
  });
  return items;
}

export function cellName({ data }: View, label: number): string {
  if (label === EACH_OTHER) return "(each other)";
  return label === OTHERS ? "(other classes)" : (data.classes[label] ?? "(background)");
}

export function cellTitle(view: View, row: number, column: number): string {
  const fate = row === column ? "found correctly" : `taken for ${cellName(view, column)}`;
  return `${cellName(view, row)} ${fate}`;
}
