/** The parts of a grid of crops: a tile, and the buttons that turn the page. */

import type { ComponentChildren } from "preact";
import { whole } from "../model/format";
import { update } from "../model/history";
import { usePage } from "../ui/context";
import { IconButton, Link } from "../ui/controls";
import { revealPictures } from "../ui/navigation";
import { clamp, crop, frameOf } from "./geometry";
import type { Mark } from "./marks";
import { Scene } from "./Scene";

const TILE_ASPECT = 4 / 3;

export interface TilePane {
  marks: Mark[];
  badge?: ComponentChildren;
  /** Of the swatch before the title. Without one there is no swatch. */
  role?: string;
  title: string;
  detail: string;
}

interface TileProps {
  /** What the address opens in the viewer. */
  token: string;
  image: number;
  panes: TilePane[];
  isWholeImage?: boolean;
  isDecided?: boolean;
}

export function Tile({ token, image, panes, isWholeImage, isDecided }: TileProps) {
  const { data } = usePage();
  const subjects = isWholeImage ? [] : panes.flatMap((pane) => pane.marks);
  const region = crop(subjects, frameOf(data, image), TILE_ASPECT);
  return (
    <li>
      <Link
        to={{ open: token }}
        class={isDecided ? "tile is-decided" : "tile"}
        data-token={token}
        stays
      >
        {panes.map(({ marks, badge, role, title, detail }) => (
          <span class="pane">
            <span class="frame">
              <Scene
                data={data}
                image={image}
                view={region}
                subjects={isWholeImage ? [] : marks}
                others={isWholeImage ? marks : []}
              />
            </span>
            <span class="caption" title={`${title}\n${detail}`}>
              <b>
                {badge}
                {role && <i class={`swatch role-${role}`} />}
                <bdi>{title}</bdi>
              </b>
              <small>{detail}</small>
            </span>
          </span>
        ))}
      </Link>
    </li>
  );
}

export interface Page {
  number: number;
  count: number;
  first: number;
  stop: number;
}

/** The page that the address asks for, of so many items. */
export function usePaging(items: number, size: number): Page {
  const count = Math.ceil(items / size);
  const number = clamp(Math.floor(Number(usePage().state.page)) || 1, 1, count);
  return { number, count, first: (number - 1) * size, stop: Math.min(number * size, items) };
}

export function Pager({ page, total }: { page: Page; total: string }) {
  const turn = (by: number) => update({ page: String(page.number + by) }, "push", revealPictures);
  if (page.count < 2) return null;
  return (
    <nav class="pager" aria-label="Pages">
      <IconButton
        icon="previous"
        label="Previous page"
        isOff={page.number === 1}
        onClick={() => turn(-1)}
      />
      {whole(page.first + 1)} to {whole(page.stop)} of {total}
      <IconButton
        icon="next"
        label="Next page"
        isOff={page.number === page.count}
        onClick={() => turn(1)}
      />
    </nav>
  );
}
