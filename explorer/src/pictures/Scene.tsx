/** A picture with its marks, as SVG in the image's own coordinates. */

import { useMemo, useState } from "preact/hooks";
import type { Scenery } from "../model/data";
import { frameOf, pathsOf, type Rect } from "./geometry";
import type { Mark } from "./marks";

interface SceneProps {
  data: Scenery;
  image: number;
  view: Rect;
  /** Drawn boldly, over the rest. */
  subjects: Mark[];
  others: Mark[];
}

/** One outline for each role, so that a crowded image of boxes is still a few elements. */
function layers(data: Scenery, marks: Mark[], weight = "") {
  const groups = new Map<string, { lines: string[]; points: string }>();
  for (const mark of [...marks].reverse()) {
    const key = `role-${mark.role} ${mark.table === data.objects ? "object" : "detection"}`;
    const [group, own] = [groups.get(key) ?? { lines: [], points: "" }, pathsOf(data, mark)];
    group.lines.push(own.lines);
    group.points += own.points;
    groups.set(key, group);
  }
  const isRegion = data.objects.outlines && !data.skeleton;
  return [...groups].map(([key, { lines, points }]) => (
    <g class={`marks ${key} ${weight}`}>
      {isRegion && lines.map((path) => <path class="region" d={path} />)}
      <path class="halo" d={lines.join("")} />
      <path class="outline" d={lines.join("")} />
      {points && <path class="halo points" d={points} />}
      {points && <path class="points" d={points} />}
    </g>
  ));
}

export function Scene({ data, image, view, subjects, others }: SceneProps) {
  const [broken, setBroken] = useState<number | null>(null);
  const picture = broken === image ? null : data.pictures[image];
  const { width, height } = frameOf(data, image);
  const drawn = useMemo(
    () => [...layers(data, others), ...layers(data, subjects, "subject")],
    [data, subjects, others],
  );
  return (
    <>
      <svg
        class="scene"
        viewBox={`${view.x} ${view.y} ${view.width} ${view.height}`}
        aria-hidden="true"
      >
        <rect class="ground" width={width} height={height} />
        {picture && (
          <image
            key={image}
            href={picture}
            width={width}
            height={height}
            preserveAspectRatio="none"
            onError={() => setBroken(image)}
          />
        )}
        {drawn}
      </svg>
      {broken === image && <span class="absent">The linked picture was not found</span>}
    </>
  );
}
