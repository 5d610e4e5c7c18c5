/** A scene that can be zoomed and dragged, by mouse or by touch. */

import { useRef } from "preact/hooks";
import { usePage } from "../ui/context";
import { useSize } from "../ui/useSize";
import { around, clamp, frameOf, markAt, placeNames, type Rect, within } from "./geometry";
import type { Mark } from "./marks";
import { Scene } from "./Scene";

const MAX_ZOOM = 64;
const WHEEL_SPEED = 0.002;
const TAP_PIXELS = 5;

/** Changes the region that must be in sight. Each stage widens it to its own shape. */
export type Look = (change: (region: Rect) => Rect) => void;

/** A region enlarged by `factor` about a point, which is given in shares of it. */
export function zoomed(region: Rect, frame: Rect, factor: number, across = 0.5, down = 0.5): Rect {
  const widest = around(frame, region.width / region.height).width;
  const shrink = clamp(region.width / factor, widest / MAX_ZOOM, widest) / region.width;
  const { x, y, width, height } = region;
  return within(
    {
      x: x + width * across * (1 - shrink),
      y: y + height * down * (1 - shrink),
      width: width * shrink,
      height: height * shrink,
    },
    frame,
  );
}

interface StageProps {
  image: number;
  region: Rect;
  look: Look;
  subjects: Mark[];
  others: Mark[];
  named: Mark[];
  onPick: (mark: Mark | null) => void;
}

export function Stage({ image, region, look, subjects, others, named, onPick }: StageProps) {
  const { data } = usePage();
  const [ref, { width, height }] = useSize();
  const pointers = useRef(new Map<number, { x: number; y: number }>()).current;
  const travelled = useRef(0);
  const frame = frameOf(data, image);
  const fitted = (each: Rect) => within(around(each, width / height || 1), frame);
  const view = fitted(region);

  function zoom(factor: number, x: number, y: number) {
    look((each) => zoomed(fitted(each), frame, factor, x / width, y / height));
  }

  function press(event: PointerEvent) {
    ref.current?.setPointerCapture(event.pointerId);
    if (pointers.size === 0) travelled.current = 0;
    pointers.set(event.pointerId, { x: event.offsetX, y: event.offsetY });
  }

  function drag({ pointerId, offsetX: x, offsetY: y }: PointerEvent) {
    const last = pointers.get(pointerId);
    if (!last) return;
    pointers.set(pointerId, { x, y });
    travelled.current += Math.hypot(x - last.x, y - last.y);
    const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
    if (other) {
      zoom(
        Math.hypot(x - other.x, y - other.y) / Math.hypot(last.x - other.x, last.y - other.y) || 1,
        other.x,
        other.y,
      );
      return;
    }
    look((each) => {
      const now = fitted(each);
      const scale = now.width / width;
      return within(
        { ...now, x: now.x - (x - last.x) * scale, y: now.y - (y - last.y) * scale },
        frame,
      );
    });
  }

  function pick({ clientX, clientY }: MouseEvent) {
    if (travelled.current > TAP_PIXELS) return;
    const { left, top } = (ref.current as HTMLElement).getBoundingClientRect();
    const scale = view.width / width;
    const [x, y] = [view.x + (clientX - left) * scale, view.y + (clientY - top) * scale];
    onPick(markAt(data, [...subjects, ...others], x, y, TAP_PIXELS * scale));
  }

  return (
    // biome-ignore lint/a11y: the keyboard picks from the list beside the picture
    <div
      class="stage"
      ref={ref}
      onPointerDown={press}
      onPointerMove={drag}
      onPointerUp={(event) => pointers.delete(event.pointerId)}
      onClick={pick}
      onPointerCancel={(event) => pointers.delete(event.pointerId)}
      onWheel={(event) => {
        event.preventDefault();
        zoom(Math.exp(-event.deltaY * WHEEL_SPEED), event.offsetX, event.offsetY);
      }}
    >
      <Scene data={data} image={image} view={view} subjects={subjects} others={others} />
      {placeNames(named, view, width).map(({ mark, x, y }) => (
        <bdi
          class={`name role-${mark.role} ${subjects.includes(mark) ? "subject" : ""}`}
          style={{ left: `${x}px`, top: `${y}px` }}
        >
          {mark.name}
        </bdi>
      ))}
    </div>
  );
}
