/** Rectangles, outlines, and where names go. */

import type { Scenery } from "../model/data";
import type { Mark } from "./marks";

/** `UNLABELLED` in shapes.py: a keypoint that has no place. */
const UNLABELLED = -32768;
const CROP_ZOOM = 1.6;
const SMALLEST_CROP = 200; // steps, which are about 50 pixels; less would be a blur
const RIM = 0.015;
const NAME_HEIGHT = 18;
const MOST_COVERED = 0.08; // names may hide this share of the picture

export interface Rect {
  x: number;
  y: number;
  width: number;
  height: number;
}

const boxOf = ({ table, row }: Mark): Rect => ({
  x: table.x[row],
  y: table.y[row],
  width: table.width[row],
  height: table.height[row],
});

export const frameOf = ({ images }: Scenery, image: number): Rect => ({
  x: 0,
  y: 0,
  width: images.width[image],
  height: images.height[image],
});

const intersects = (one: Rect, other: Rect) =>
  one.x <= other.x + other.width &&
  other.x <= one.x + one.width &&
  one.y <= other.y + other.height &&
  other.y <= one.y + one.height;

export const clamp = (value: number, low: number, high: number) =>
  Math.max(low, Math.min(value, high));

/** The smallest rectangle of a shape, `aspect` wide to 1 high, around another. */
export function around({ x, y, width, height }: Rect, aspect: number): Rect {
  const wide = Math.max(width, height * aspect);
  return {
    x: x + (width - wide) / 2,
    y: y + (height - wide / aspect) / 2,
    width: wide,
    height: wide / aspect,
  };
}

/** A view moved to lie inside the frame along each axis where it fits, and else centred on it. */
export function within(view: Rect, frame: Rect): Rect {
  const place = (start: number, length: number, room: number) =>
    length < room ? clamp(start, 0, room - length) : (room - length) / 2;
  return {
    ...view,
    x: place(view.x, view.width, frame.width),
    y: place(view.y, view.height, frame.height),
  };
}

/** A view of some marks with their surroundings, or of the whole frame if there are none. */
export function crop(marks: Mark[], frame: Rect, aspect: number): Rect {
  if (marks.length === 0) return around(frame, aspect);
  const boxes = marks.map(boxOf);
  const span = (start: "x" | "y", length: "width" | "height") => {
    const first = clamp(Math.min(...boxes.map((box) => box[start])), 0, frame[length]);
    const last = clamp(Math.max(...boxes.map((box) => box[start] + box[length])), 0, frame[length]);
    const size = clamp(
      (last - first) * CROP_ZOOM,
      Math.min(SMALLEST_CROP, frame[length]),
      frame[length],
    );
    return [(first + last - size) / 2, size];
  };
  const [[x, width], [y, height]] = [span("x", "width"), span("y", "height")];
  const view = within(around({ x, y, width, height }, aspect), frame);
  const edges = boxes.map((box) =>
    Math.min(box.x, box.y, frame.width - box.x - box.width, frame.height - box.y - box.height),
  );
  if (Math.min(...edges) > RIM * view.width) return view;
  // A rim keeps a line along the image's edge in sight.
  return {
    x: view.x - RIM * view.width,
    y: view.y - RIM * view.height,
    width: view.width * (1 + 2 * RIM),
    height: view.height * (1 + 2 * RIM),
  };
}

/** Whether the page has only the box around a shape. */
export function lacksOutline({ table: { outlines }, row }: Mark): boolean {
  return outlines !== null && outlines.firstRing[row] === outlines.firstRing[row + 1];
}

/** SVG paths: the lines, and for a pose its keypoints as strokes of no length. */
export function pathsOf(data: Scenery, mark: Mark): { lines: string; points: string } {
  const { x, y, width, height } = boxOf(mark);
  const box = `M${x} ${y}h${width}v${height}h${-width}Z`;
  const { outlines } = mark.table;
  if (!outlines || lacksOutline(mark)) return { lines: box, points: "" };
  const { firstRing, firstPoint, points } = outlines;
  const rings: string[][] = [];
  for (let ring = firstRing[mark.row]; ring < firstRing[mark.row + 1]; ring++) {
    const texts = [];
    for (let at = 2 * firstPoint[ring]; at < 2 * firstPoint[ring + 1]; at += 2) {
      texts.push(points[at] === UNLABELLED ? "" : `${points[at]} ${points[at + 1]}`);
    }
    rings.push(texts);
  }
  if (!data.skeleton)
    return { lines: rings.map((ring) => `M${ring.join("L")}Z`).join(""), points: "" };
  const [pose] = rings;
  const limbs = data.skeleton.filter(([from, to]) => pose[from] && pose[to]);
  return {
    // Without a skeleton, a box shows which points belong together.
    lines: limbs.map(([from, to]) => `M${pose[from]}L${pose[to]}`).join("") || box,
    points: pose.map((point) => point && `M${point}h0`).join(""),
  };
}

/** The highest and the lowest point of a shape. A corner of its box may be far from it. */
function anchorsOf(mark: Mark): [{ x: number; y: number }, { x: number; y: number }] {
  const { x, y, height } = boxOf(mark);
  const { outlines } = mark.table;
  if (!outlines || lacksOutline(mark))
    return [
      { x, y },
      { x, y: y + height },
    ];
  const { firstRing, firstPoint, points } = outlines;
  let [top, bottom] = [
    { x, y: y + height },
    { x, y },
  ];
  for (let at = firstPoint[firstRing[mark.row]]; at < firstPoint[firstRing[mark.row + 1]]; at++) {
    const point = { x: points[2 * at], y: points[2 * at + 1] };
    if (point.x === UNLABELLED) continue;
    if (point.y < top.y) top = point;
    if (point.y > bottom.y) bottom = point;
  }
  return [top, bottom];
}

export interface Name extends Rect {
  mark: Mark;
}

const ruler = document.createElement("canvas").getContext("2d") as CanvasRenderingContext2D;

/**
 * The mark that a click means: the smallest whose shape holds the point, or else whose line is
 * within `reach`. A pose has no inside, so its box is the last resort.
 */
export function markAt(
  data: Scenery,
  marks: Mark[],
  x: number,
  y: number,
  reach: number,
): Mark | null {
  const spot = { x: x - reach, y: y - reach, width: 2 * reach, height: 2 * reach };
  const area = (mark: Mark) => boxOf(mark).width * boxOf(mark).height;
  const near = marks
    .filter((mark) => intersects(boxOf(mark), spot))
    .sort((one, other) => area(one) - area(other))
    .map((mark) => ({ mark, path: new Path2D(Object.values(pathsOf(data, mark)).join("")) }));
  Object.assign(ruler, { lineWidth: 2 * reach, lineCap: "round" });
  const holding = data.skeleton
    ? undefined
    : near.find(({ path }) => ruler.isPointInPath(path, x, y, "evenodd"));
  const touched = holding ?? near.find(({ path }) => ruler.isPointInStroke(path, x, y));
  return (touched ?? (data.skeleton ? near[0] : undefined))?.mark ?? null;
}

/** Names in screen pixels, in the marks' order. One that would hide another is left out. */
export function placeNames(marks: Mark[], view: Rect, pixels: number): Name[] {
  ruler.font = `600 12px ${getComputedStyle(document.body).fontFamily}`;
  const scale = pixels / view.width;
  const stageHeight = view.height * scale;
  const names: Name[] = [];
  let room = MOST_COVERED * pixels * stageHeight;
  for (const mark of marks) {
    const box = boxOf(mark);
    if (room <= 0) break;
    if (!intersects(box, view)) continue;
    const width = ruler.measureText(mark.name).width + 10;
    const free = anchorsOf(mark)
      .map(({ x, y }, isBelow) => ({
        mark,
        x: clamp((x - view.x) * scale - 1, 0, pixels - width),
        y: clamp((y - view.y) * scale - (isBelow ? 0 : NAME_HEIGHT), 0, stageHeight - NAME_HEIGHT),
        width,
        height: NAME_HEIGHT,
      }))
      .find((name) => !names.some((other) => intersects(name, other)));
    if (!free) continue;
    names.push(free);
    room -= width * NAME_HEIGHT;
  }
  return names;
}
