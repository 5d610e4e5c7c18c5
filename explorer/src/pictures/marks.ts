/** What to draw on an image, and what to say of an item. */

import { confusedObject } from "../model/confusion";
import { objectDetection, objectStatus } from "../model/counting";
import type { Data, Shapes } from "../model/data";
import { figure, scoreText } from "../model/format";
import { DETECTION, FINDING, type Item, OBJECT, rowOf, typeOf } from "../model/item";
import { listedSide } from "../model/lists";
import { ERROR_TYPES, FALSE, has, isChange, MISSED, Status } from "../model/outcomes";
import type { Side, View } from "../model/view";

/** In order of importance. Detections have solid lines, and objects dashed ones. */
export const ROLES = {
  false: "False detections",
  missed: "Missed objects",
  correct: "Correct detections",
  found: "Found objects",
  ignored: "Ignored",
  below: "Below the confidence",
};
export type Role = keyof typeof ROLES;

/** A detection or an object, as it stands for one model at one confidence. */
export interface Mark {
  table: Shapes;
  row: number;
  role: Role;
  name: string;
  /** What became of it, in a few words. */
  fate: string;
}

export const isSame = (one: Mark, other: Mark) =>
  one.table === other.table && one.row === other.row;

function detectionMark({ data }: View, { model, confidence }: Side, row: number): Mark {
  const { detections } = model;
  const [status, score] = [detections.status[row], detections.score[row]];
  const kept = has(FALSE, status) ? "false" : status === Status.correct ? "correct" : "ignored";
  return {
    table: detections,
    row,
    role: score >= confidence ? kept : "below",
    name: `${data.classes[detections.label[row]]} ${scoreText(score)}`,
    fate:
      kept === "false"
        ? data.hasErrorTypes
          ? data.errorTypes[ERROR_TYPES[status]].name
          : "False"
        : kept === "correct"
          ? "Correct"
          : "Ignored",
  };
}

const OBJECT_FATES: Record<number, string> = {
  [Status.foundBelow]: "Low confidence",
  [Status.found]: "Found",
  [Status.uncounted]: "Ignored",
};

function objectMark({ data }: View, side: Side, row: number): Mark {
  const status = objectStatus(side, row);
  const cause = ERROR_TYPES[side.model.detections.status[objectDetection(side, row)]];
  const missed = data.hasErrorTypes ? data.errorTypes.miss.name : "Missed";
  return {
    table: data.objects,
    row,
    role: has(MISSED, status) ? "missed" : status === Status.found ? "found" : "ignored",
    name: data.classes[data.objects.label[row]],
    fate:
      status === Status.nearlyFound
        ? data.errorTypes[cause].name
        : (OBJECT_FATES[status] ?? missed),
  };
}

const chains = new Map<Shapes, { first: Int32Array; next: Int32Array }>();

/** For each image its first row, and for each row the next of its image, or -1. */
function chainOf(data: Data, table: Shapes) {
  const known = chains.get(table);
  if (known) return known;
  const first = new Int32Array(data.images.names.length).fill(-1);
  const next = new Int32Array(table.image.length);
  for (let row = next.length - 1; row >= 0; row--) {
    next[row] = first[table.image[row]];
    first[table.image[row]] = row;
  }
  chains.set(table, { first, next });
  return { first, next };
}

function rowsOfImage(data: Data, table: Shapes, image: number): number[] {
  const { first, next } = chainOf(data, table);
  const rows = [];
  for (let row = first[image]; row >= 0; row = next[row]) rows.push(row);
  return rows.filter((row) => data.isListed[table.label[row]]);
}

/** Everything in an image, the most important first. */
export function imageMarks(view: View, side: Side, image: number): Mark[] {
  const order = Object.keys(ROLES);
  return [
    ...rowsOfImage(view.data, side.model.detections, image).map((row) =>
      detectionMark(view, side, row),
    ),
    ...rowsOfImage(view.data, view.data.objects, image).map((row) => objectMark(view, side, row)),
  ].sort((one, other) => order.indexOf(one.role) - order.indexOf(other.role));
}

/** An item's own mark, then the one that explains it. A whole image has none. */
export function itemMarks(view: View, side: Side, each: Item): Mark[] {
  const row = rowOf(each);
  const detection = (at: number) => (at >= 0 ? [detectionMark(view, side, at)] : []);
  const object = (at: number) => (at >= 0 ? [objectMark(view, side, at)] : []);
  if (typeOf(each) === OBJECT) return [...object(row), ...detection(objectDetection(side, row))];
  if (typeOf(each) === FINDING) {
    const finding = side.model.findings[row];
    return [
      ...object(finding.object).map(
        (mark): Mark => ({ ...mark, role: "missed", name: `Label: ${mark.name}` }),
      ),
      ...object(finding.otherObject).map(
        (mark): Mark => ({ ...mark, role: "found", name: `Other label: ${mark.name}` }),
      ),
      ...detection(finding.detection).map(
        (mark): Mark => ({ ...mark, role: "correct", name: `Model: ${mark.name}` }),
      ),
    ];
  }
  if (typeOf(each) !== DETECTION) return [];
  const owner = listedSide(view);
  if (side !== owner) return detection(owner.model.twin?.[row] ?? -1);
  const related = view.outcomeKey === "cell" ? confusedObject(view, row) : -1;
  return [...detection(row), ...object(related >= 0 ? related : side.model.detections.object[row])];
}

/** One pane for each model where the list is of changes, and otherwise one. */
export const paneSides = (view: View) => (isChange(view.outcomeKey) ? view.sides : [view.side]);

/** A line on how the first mark relates to the second. */
export function relation(data: Data, side: Side, [own, other]: Mark[]): string {
  if (!other) return "";
  const [detection, object] = own.table === data.objects ? [other, own] : [own, other];
  const { overlap, object: related, label } = side.model.detections;
  const isRelated = detection.table !== data.objects && related[detection.row] === object.row;
  const measure = isRelated
    ? `${data.overlapName}\u00a0${figure(overlap[detection.row] / 1000)}`
    : "";
  const isOtherClass = own === detection && label[own.row] !== data.objects.label[object.row];
  const name = own === object ? other.name : isOtherClass ? `on ${other.name}` : "";
  return [name, measure].filter(Boolean).join(", ");
}
