/** What detmap/report/agreement.py writes into the page, and the marks that it gives. */

import type { Objects, Scenery } from "../model/data";
import { figure, scoreText } from "../model/format";
import type { Mark, Role } from "../pictures/marks";

interface Boxes extends Objects {
  score: Float64Array | null;
  /** 0 for a box that slipped under the confidence. */
  counts: Uint8Array;
}

export interface AgreementData extends Scenery {
  /** A's boxes, which are drawn dashed. */
  objects: Boxes;
  /** B's. */
  others: Boxes;
  /** The disagreements, worst first, and then the matches. A side without a box has -1. */
  pairs: {
    cause: Uint8Array;
    a: Int32Array;
    b: Int32Array;
    image: Int32Array;
    overlap: Float64Array;
  };
  causes: { key: string; meaning: string }[];
}

export const MATCHED = 0;
export const CAUSE_NAMES: Record<string, string> = {
  absent: "Absent",
  "other-class": "Other class",
  moved: "Moved",
  slipped: "Slipped",
  matched: "Matched",
};
export const ROLES: Partial<Record<Role, string>> = {
  missed: "Only in A",
  false: "Only in B",
  found: "Matched, in A",
  correct: "Matched, in B",
  below: "Below the confidence",
};

/** A pair's boxes, with one that counts first. */
export function marksOf(data: AgreementData, pair: number): Mark[] {
  const { cause, a, b } = data.pairs;
  const sides = [
    { letter: "A", table: data.objects, row: a[pair], alone: "missed", matched: "found" },
    { letter: "B", table: data.others, row: b[pair], alone: "false", matched: "correct" },
  ] as const;
  const name = CAUSE_NAMES[data.causes[cause[pair]].key];
  return sides
    .filter(({ row }) => row >= 0)
    .map(({ letter, table, row, alone, matched }): Mark => {
      const score = table.score ? ` ${scoreText(table.score[row])}` : "";
      return {
        table,
        row,
        role: !table.counts[row] ? "below" : cause[pair] === MATCHED ? matched : alone,
        name: `${letter}: ${data.classes[table.label[row]]}${score}`,
        fate: Math.min(a[pair], b[pair]) < 0 ? `Only in ${letter}` : name,
      };
    })
    .sort((one, other) => Number(one.role === "below") - Number(other.role === "below"));
}

export function overlapText({ pairs, overlapName }: AgreementData, pair: number): string {
  const overlap = pairs.overlap[pair];
  return Number.isNaN(overlap) ? "" : `${overlapName}\u00a0${figure(overlap)}`;
}

/** The class of each side's box in a pair, or -1 where it has none that counts. */
export function labelsOf({ pairs, objects, others }: AgreementData, pair: number): number[] {
  const [a, b] = [pairs.a[pair], pairs.b[pair]];
  return [objects.counts[a] ? objects.label[a] : -1, others.counts[b] ? others.label[b] : -1];
}
