/** The small parts that every panel uses. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Model } from "../model/data";
import { figure, whole } from "../model/format";
import { follow } from "../model/history";
import { address, type Patch, patched, type State } from "../model/state";
import { usePage, useView } from "./context";
import { controlsIn, keepOneStop, moveInTable, revealPictures } from "./navigation";

interface LinkProps {
  to: Patch;
  children: ComponentChildren;
  class?: string;
  label?: string;
  style?: string;
  "data-token"?: string;
  /** It leaves the list of pictures as it is, so the page should not scroll. */
  stays?: boolean;
}

/** A real link to another state, so that it can also be copied or opened in a tab. */
export function Link({ to, children, label, stays, ...rest }: LinkProps) {
  const { state } = usePage();
  const isCurrent = Object.entries(to).every(([key, value]) => state[key as keyof State] === value);
  return (
    <a
      href={address(patched(state, to))}
      aria-current={isCurrent || undefined}
      aria-label={label}
      title={label}
      onClick={(event) => follow(event, stays ? undefined : revealPictures)}
      {...rest}
    >
      {children}
    </a>
  );
}

/** A table cell with a count that leads to its pictures. */
export function CountCell({ count, to }: { count: number; to: Patch }) {
  return <td>{count ? <Link to={to}>{whole(count)}</Link> : <span class="zero">0</span>}</td>;
}

export function Badge({ model }: { model: Model }) {
  const { sides } = useView();
  return sides.length > 1 ? (
    <span class={`badge model-${model.letter}`}>{model.letter}</span>
  ) : null;
}

const percent = (share: number) => `${100 * Math.min(Math.max(share || 0, 0), 1)}%`;

/** A value and its interval, each as a share of the axis. */
export function Whisker(props: { value: number; low: number; high: number; class?: string }) {
  const { value, low, high } = props;
  return (
    <span class={`whisker ${props.class ?? ""}`}>
      {high >= low && <i style={{ left: percent(low), width: percent(high - low) }} />}
      {Number.isFinite(value) && <b style={{ left: percent(value) }} />}
    </span>
  );
}

export function Bar({ share, model }: { share: number; model: Model }) {
  return (
    <span class={`bar model-${model.letter}`}>
      <i style={{ width: percent(share) }} />
    </span>
  );
}

export const bounds = (low: number, high: number, write = figure) =>
  high >= low ? `${write(low)} to ${write(high)}` : "–";

export function Section(props: {
  title: ComponentChildren;
  note?: ComponentChildren;
  children?: ComponentChildren;
}) {
  return (
    <div class="section">
      <h3>{props.title}</h3>
      {props.note && <p class="note">{props.note}</p>}
      {props.children}
    </div>
  );
}

/** A table that scrolls inside its panel, with its headings and its first column held in place.
 * It is one stop for Tab, and the arrow keys move within it. */
export function Table(props: {
  label: string;
  id: string;
  children: ComponentChildren;
  class?: string;
}) {
  const ref = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const scroller = ref.current as HTMLElement;
    keepOneStop(scroller);
    scroller.tabIndex = controlsIn(scroller).length ? -1 : 0; // so that the keyboard can scroll it
  });
  return (
    <section class="scroller" aria-label={props.label} ref={ref}>
      <table
        id={props.id}
        class={props.class}
        onKeyDown={moveInTable}
        onFocusIn={(event) => keepOneStop(event.currentTarget)}
      >
        {props.children}
      </table>
    </section>
  );
}

export function Head({ names }: { names: ComponentChildren[] }) {
  return (
    <thead>
      <tr>{names.map((name) => name !== false && <th scope="col">{name}</th>)}</tr>
    </thead>
  );
}

const ICONS = {
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  close: "M6 6l12 12M18 6L6 18",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  target: "M12 2v5M12 17v5M2 12h5M17 12h5M7 7h10v10H7z",
};

interface IconButtonProps {
  icon: keyof typeof ICONS;
  label: string;
  onClick: () => void;
  isOff?: boolean;
}

/** One that is off stays focusable, so that the keyboard keeps its place at the end of a list. */
export function IconButton({ icon, label, onClick, isOff }: IconButtonProps) {
  return (
    <button
      type="button"
      class="icon"
      aria-label={label}
      title={label}
      aria-disabled={isOff}
      onClick={isOff ? undefined : onClick}
    >
      <svg viewBox="0 0 24 24" aria-hidden="true">
        <path d={ICONS[icon]} />
      </svg>
    </button>
  );
}
