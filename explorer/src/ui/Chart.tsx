/** A line chart whose points lead to their pictures. */

import { useState } from "preact/hooks";
import { update } from "../model/history";
import type { Patch } from "../model/state";
import type { Sweep } from "../model/thresholds";
import { revealPictures } from "./navigation";
import { useSize } from "./useSize";

const MARGIN = { left: 46, right: 14, top: 10, bottom: 40 };
const TICKS = [0, 0.2, 0.4, 0.6, 0.8, 1];
const SMALLEST_MOVE = 0.002;
const EXACT_ENTRIES = 1000;

/** `x` and `y` are shares of their axes. */
export interface Point {
  x: number;
  y: number;
  /** What the point stands for, such as an entry of a sweep. */
  at: number;
}

export interface Line {
  name: string;
  class: string;
  points: Point[];
  mark?: Point;
  hasDots?: boolean;
  /** A point's description, and the state that it leads to. */
  explain?: (at: number) => { text: string; to: Patch };
}

/** The entries of a sweep that can be told apart on a screen. */
export function trace(
  sweep: Sweep,
  xAt: (at: number) => number,
  yAt: (at: number) => number,
): Point[] {
  const points: Point[] = [];
  const last = sweep.score.length - 1;
  let [lastX, lastY] = [-1, -1];
  // Far down a long ranking, one detection moves no rate, so the strides grow.
  const next = (at: number) =>
    Math.min(at + 1 + Math.floor(at / EXACT_ENTRIES), Math.max(last, at + 1));
  for (let at = 0; at <= last; at = next(at)) {
    const x = xAt(at);
    const y = yAt(at);
    if (Math.abs(x - lastX) + Math.abs(y - lastY) < SMALLEST_MOVE && at < last) continue;
    if (Number.isFinite(x + y)) points.push({ x, y, at });
    else break; // there are no objects, so recall is undefined throughout
    [lastX, lastY] = [x, y];
  }
  return points;
}

interface ChartProps {
  id: string;
  lines: Line[];
  xLabel: string;
  yLabel: string;
  xRange?: [number, number];
  hasDiagonal?: boolean;
}

export function Chart({ id, lines, xLabel, yLabel, xRange = [0, 1], hasDiagonal }: ChartProps) {
  const [ref, { width, height }] = useSize();
  const [pointer, setPointer] = useState<[number, number] | null>(null);
  const across = ({ x }: { x: number }) => MARGIN.left + x * (width - MARGIN.left - MARGIN.right);
  const down = ({ y }: { y: number }) =>
    MARGIN.top + (1 - y) * (height - MARGIN.top - MARGIN.bottom);

  function nearest([x, y]: [number, number]) {
    let [best, least] = [null as { line: Line; point: Point } | null, Infinity];
    for (const line of lines.filter((each) => each.explain)) {
      for (const point of line.points) {
        const distance = Math.hypot(across(point) - x, down(point) - y);
        if (distance < least) [best, least] = [{ line, point }, distance];
      }
    }
    return best && { ...best, ...best.line.explain?.(best.point.at) };
  }

  function follow(event: MouseEvent) {
    const to = nearest([event.offsetX, event.offsetY])?.to;
    if (!to) return;
    update(to, "push", revealPictures);
  }

  const hovered = pointer && nearest(pointer);
  const dot = (line: Line, point: Point, radius: number) => (
    <circle class={`dot ${line.class}`} cx={across(point)} cy={down(point)} r={radius} />
  );
  return (
    <figure class="chart" id={id}>
      <div class="plot" ref={ref}>
        {/* biome-ignore lint/a11y/useKeyWithClickEvents: the confidence controls do the same */}
        <svg
          role="img"
          aria-label={`${yLabel} against ${xLabel}`}
          onPointerMove={(event) => setPointer([event.offsetX, event.offsetY])}
          onPointerLeave={() => setPointer(null)}
          onClick={follow}
        >
          {TICKS.map((tick) => (
            <>
              <path
                class="rule"
                d={`M${MARGIN.left} ${down({ y: tick })}H${width - MARGIN.right}`}
              />
              <text x={MARGIN.left - 8} y={down({ y: tick }) + 4} text-anchor="end">
                {tick}
              </text>
              <text x={across({ x: tick })} y={height - 23} text-anchor="middle">
                {Number((xRange[0] * (1 - tick) + xRange[1] * tick).toPrecision(3))}
              </text>
            </>
          ))}
          <text x={across({ x: 0.5 })} y={height - 4} text-anchor="middle">
            {xLabel}
          </text>
          <text transform={`translate(11 ${down({ y: 0.5 })}) rotate(-90)`} text-anchor="middle">
            {yLabel}
          </text>
          {hasDiagonal && (
            <path
              class="rule dashed"
              d={`M${MARGIN.left} ${down({ y: 0 })}L${across({ x: 1 })} ${MARGIN.top}`}
            />
          )}
          {lines.map((line) => (
            <>
              <polyline
                class={`line ${line.class}`}
                points={line.points
                  .map((point) => `${across(point).toFixed(1)},${down(point).toFixed(1)}`)
                  .join(" ")}
              />
              {(line.hasDots || line.points.length === 1) &&
                line.points.map((point) => dot(line, point, 4))}
            </>
          ))}
          {lines.map((line) => line.mark && dot(line, line.mark, 5.5))}
          {hovered && dot(hovered.line, hovered.point, 4.5)}
        </svg>
        {hovered && (
          <div
            class={`tip ${hovered.point.x > 0.5 ? "leftward" : ""}`}
            style={{ left: `${across(hovered.point)}px`, top: `${down(hovered.point)}px` }}
          >
            {hovered.text}
          </div>
        )}
      </div>
      <figcaption>
        {lines.map((line) => (
          <span>
            <svg viewBox="0 0 22 8" aria-hidden="true">
              <path class={`line ${line.class}`} d="M1 4H21" />
            </svg>
            {line.name}
          </span>
        ))}
      </figcaption>
    </figure>
  );
}
