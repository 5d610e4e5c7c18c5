/** What detmap/report/payload.py writes into the page, and how it is unpacked. */

/** Coordinates are whole steps from the image's top left corner. */
export interface Shapes {
  image: Int32Array;
  label: Int32Array;
  /** A bit for each size range that the row lies in. */
  sizes: Int32Array;
  x: Int16Array;
  y: Int16Array;
  width: Int16Array;
  height: Int16Array;
  /** Null for plain boxes. A row with no rings is drawn as its box. */
  outlines: Outlines | null;
}

/** Each row's rings, each ring's points, and x and y for each point. */
interface Outlines {
  firstRing: Int32Array;
  firstPoint: Int32Array;
  points: Int16Array;
}

/** Outlines as they are stored. */
interface Rings {
  ringCounts: Int32Array;
  pointCounts: Int32Array;
  moves: Int16Array;
}

/** Largest first. */
export interface Objects extends Shapes {
  position: Int32Array;
}

/** Most confident first. */
export interface Detections extends Shapes {
  score: Float64Array;
  status: Uint8Array;
  /** The object that it found or that explains its error, or -1. */
  object: Int32Array;
  /** With that object, in thousandths. */
  overlap: Int16Array;
  /** Two bits for each of `curveIous`: whether it counts there, and whether it is correct. */
  curveBits: Uint8Array;
}

/** A detection is confused with an object at the confidences above `low` and up to `high`. */
export interface Confusions {
  detection: Int32Array;
  object: Int32Array;
  low: Float64Array;
  high: Float64Array;
}

export interface Finding {
  kind: string;
  suspicion: number;
  image: number;
  label: number;
  object: number;
  detection: number;
  /** The label that a duplicate repeats, or -1. */
  otherObject: number;
  /** Offers the fix, so that yes accepts it. */
  question: string;
  /** What its decision is stored under. */
  key: string;
  /** Its line of the table that `detmap audit` writes. */
  csv: string;
}

/** Figures per class have one more entry, at the end, for the mean. NaN is undefined. */
export interface Model {
  letter: string;
  name: string;
  best: number;
  detections: Detections;
  /** What becomes of each object when every detection is kept. */
  objectStatus: Uint8Array;
  /** The detection that found each object, or else the best that came near it, or -1. */
  objectDetection: Int32Array;
  /** With two models: the other's detection that is the same false alarm, or -1. */
  twin: Int32Array | null;
  confusions: Confusions;
  /** Shaped (1 + slices, 1 + sizes, classes + 1). The first of each is the whole. */
  ap: Float64Array;
  low: Float64Array;
  high: Float64Array;
  curveAp: Float64Array[];
  /** Precision, recall and F1 at the best F1's confidence, by cross-validation. */
  heldOut: Float64Array[];
  costs: Record<string, Float64Array>;
  findings: Finding[];
  findingCount: number;
}

/** What any page needs to draw its pictures. */
export interface Scenery {
  classes: string[];
  overlapName: string;
  images: { names: string[]; width: Int16Array; height: Int16Array };
  /** For each image, the address of its picture or null. */
  pictures: (string | null)[];
  pictureNote: string;
  /** The pairs of keypoints to join, or null if the shapes are not poses. */
  skeleton: [number, number][] | null;
  objects: Objects;
}

export interface Data extends Scenery {
  id: string;
  iou: number;
  curveIous: number[];
  /** Such as "IoU 0.5". */
  curveNames: string[];
  /** False under a benchmark that has no error types, and so no confusion or audit. */
  hasErrorTypes: boolean;
  level: string;
  /** With fewer objects, a confidence of their own is mostly chance. */
  fewObjects: number;
  /** Which classes were scored and occur. The others may still explain an error. */
  isListed: Uint8Array;
  images: Scenery["images"] & { unit: Int32Array };
  /** The independent units that `images.unit` numbers, such as "12 videos". */
  units: string;
  sizes: { name: string; sides: string }[];
  slices: { name: string; images: Int32Array }[];
  models: [Model] | [Model, Model];
  difference: { low: Float64Array; high: Float64Array; verdict: string[] } | null;
  errorTypes: Record<string, { name: string; meaning: string }>;
  findingKinds: Record<string, { name: string; meaning: string }>;
  auditNote: string;
  findingHeader: string;
}

const ARRAYS = { uint8: Uint8Array, int16: Int16Array, int32: Int32Array, float64: Float64Array };

interface Packed {
  dtype: keyof typeof ARRAYS;
  planes: string;
}

/** The inverse of `pack` in page.py. */
async function unpack({ dtype, planes }: Packed): Promise<unknown> {
  const text = atob(planes);
  const deflated = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) deflated[at] = text.charCodeAt(at);
  const stream = new Response(deflated).body?.pipeThrough(new DecompressionStream("deflate"));
  const source = new Uint8Array(await new Response(stream).arrayBuffer());
  const width = ARRAYS[dtype].BYTES_PER_ELEMENT;
  const count = source.length / width;
  const bytes = new Uint8Array(source.length);
  for (let plane = 0; plane < width; plane++) {
    for (let row = 0; row < count; row++) bytes[row * width + plane] = source[plane * count + row];
  }
  return new ARRAYS[dtype](bytes.buffer);
}

function starts(counts: Int32Array): Int32Array {
  const totals = new Int32Array(counts.length + 1);
  for (let at = 0; at < counts.length; at++) totals[at + 1] = totals[at] + counts[at];
  return totals;
}

function outlinesOf({ ringCounts, pointCounts, moves: points }: Rings): Outlines {
  for (let at = 2; at < points.length; at++) points[at] += points[at - 2];
  return { firstRing: starts(ringCounts), firstPoint: starts(pointCounts), points };
}

export async function readData(json: string): Promise<Scenery> {
  const pending: Promise<unknown>[] = [];
  const tables: Record<string, unknown>[] = [];
  const data = JSON.parse(json, function (this: Record<string, unknown>, key, value) {
    if (value?.planes) pending.push(unpack(value).then((array) => Reflect.set(this, key, array)));
    if (key === "rings") tables.push(this);
    return value;
  });
  await Promise.all(pending);
  for (const table of tables) table.outlines = table.rings && outlinesOf(table.rings as Rings);
  return data;
}
