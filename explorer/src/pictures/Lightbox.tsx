/** The whole image behind a crop, with its layers and a list of what it holds. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { whole } from "../model/format";
import { update } from "../model/history";
import { usePage } from "../ui/context";
import { IconButton } from "../ui/controls";
import { focusCrop } from "../ui/navigation";
import { crop, frameOf, lacksOutline, type Rect, within } from "./geometry";
import { isSame, type Mark, type Role } from "./marks";
import { Stage, zoomed } from "./Stage";

const ZOOM_STEP = 1.6;
const PAN_STEP = 0.2; // of what is in sight
const LISTED_MARKS = 100;
const NAMES = "names";

/** One view of the image, as one model has it. */
export interface Sight {
  badge?: ComponentChildren;
  all: Mark[];
  /** The item that was opened, and then what explains it. */
  opened: Mark[];
  /** A mark, and then what explains it. */
  withPartner: (mark: Mark) => Mark[];
  /** What to say of such marks, beside the first one's name and fate. */
  facts: (marks: Mark[]) => (string | false | undefined)[];
}

interface LightboxProps {
  token: string;
  image: number;
  sights: Sight[];
  /** The sight whose marks are listed. */
  listed: Sight;
  roles: Partial<Record<Role, string>>;
  /** The list that the item is in, its place there or -1, and the list's length. */
  title: string;
  place: number;
  length: number;
  step: (by: number) => void;
  /** A review starts with only the labels, and its subject stays bold whatever is picked. */
  isReview?: boolean;
  children?: ComponentChildren;
}

/** `switched` has the layers that are not as usual. */
function useLayers(isReview: boolean) {
  const switched = usePage().state.layers.split("_").filter(Boolean);
  const isUsual = (layer: string) =>
    !(isReview ? ["below", "false", "correct"] : ["below"]).includes(layer);
  return {
    isOn: (layer: string) => isUsual(layer) !== switched.includes(layer),
    toggle(layer: string) {
      const next = switched.includes(layer)
        ? switched.filter((each) => each !== layer)
        : [...switched, layer];
      update({ layers: next.join("_") }, "replace");
    },
  };
}

/** Acts on plain keys while the viewer is open. Escape closes it before the page is redrawn. */
export function useKeys(actions: Record<string, (event: KeyboardEvent) => void>) {
  useLayoutEffect(() => {
    function listener(event: KeyboardEvent) {
      const key = event.key.toLowerCase();
      const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
      if (!isPlain || !Object.hasOwn(actions, key) || !document.querySelector(".viewer[open]"))
        return;
      event.preventDefault();
      actions[key](event);
    }
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  });
}

function About({ sight, marks }: { sight: Sight; marks: Mark[] }) {
  const [{ name, role, fate }] = marks;
  return (
    <div class="about">
      <h3>
        {sight.badge}
        <bdi>{name}</bdi>
      </h3>
      <p>
        <i class={`swatch role-${role}`} />
        {fate}
        {role === "below" && ", but below the confidence"}
      </p>
      <p class="note">{sight.facts(marks).filter(Boolean).join(" · ")}</p>
    </div>
  );
}

export function Lightbox(props: LightboxProps) {
  const { token, image, sights, listed, place, length, step, isReview = false } = props;
  const { data, state } = usePage();
  const layers = useLayers(isReview);
  const frame = frameOf(data, image);
  // The zoom and the picked mark belong to one item, so the next starts afresh.
  const fresh = { token, region: frame, picked: null as Mark | null };
  const [saved, save] = useState(fresh);
  const { region, picked } = saved.token === token ? saved : fresh;
  const look = (change: (region: Rect) => Rect) =>
    save((last) => {
      const now = last.token === token ? last : fresh;
      return { ...now, region: change(now.region) };
    });
  const near = (marks: Mark[]) => crop(marks, frame, frame.width / frame.height);

  const panes = useMemo(
    () =>
      sights.map((sight) => {
        const own = sight.all.find((mark) => picked && isSame(mark, picked));
        const pickedHere = own ? sight.withPartner(own) : [];
        const chosen = picked && !isReview ? pickedHere : sight.opened;
        // What was opened shows even if its layer starts off, but not once that is switched off.
        const isHidden = (mark: Mark) =>
          !layers.isOn(mark.role) && !isReview && mark.role !== "below";
        const others = sight.all.filter(
          (mark) => layers.isOn(mark.role) && !chosen.some((one) => isSame(one, mark)),
        );
        const subjects = chosen.filter((mark) => !isHidden(mark));
        return { sight, subjects, described: isReview ? pickedHere : subjects, others };
      }),
    [sights, picked, state.layers],
  );
  const subjects = panes.flatMap((pane) => pane.subjects);

  const zoom = (factor: number) => look((now) => zoomed(now, frame, factor));
  const pan = (across: number, down: number) =>
    look((now) => {
      const [x, y] = [now.x + across * PAN_STEP * now.width, now.y + down * PAN_STEP * now.height];
      return within({ ...now, x, y }, frame);
    });
  const actions = {
    arrowleft: (event: KeyboardEvent) => (event.shiftKey ? pan(-1, 0) : step(-1)),
    arrowright: (event: KeyboardEvent) => (event.shiftKey ? pan(1, 0) : step(1)),
    arrowup: () => pan(0, -1),
    arrowdown: () => pan(0, 1),
    "+": () => zoom(ZOOM_STEP),
    "=": () => zoom(ZOOM_STEP),
    "-": () => zoom(1 / ZOOM_STEP),
    "0": () => look(() => frame),
    z: () => look(() => near(subjects)),
    l: () => layers.toggle(NAMES),
  };
  useKeys(actions);

  const visible = listed.all.filter((mark) => layers.isOn(mark.role));
  const layer = (key: string, name: string, counts: number[] = []) => (
    <label>
      <input
        type="checkbox"
        name={key}
        checked={layers.isOn(key)}
        onChange={() => layers.toggle(key)}
      />
      {key !== NAMES && <i class={`sample role-${key}`} />}
      {name}
      <span>{counts.map(whole).join(" → ")}</span>
    </label>
  );
  return (
    <>
      <div class="viewer-head">
        <div>
          <h2 id="viewer-title">
            <bdi>{data.images.names[image]}</bdi>
          </h2>
          <p class="note" id="viewer-place" aria-live="polite">
            {props.title}
            {place >= 0 && `: ${whole(place + 1)} of ${whole(length)}`}
          </p>
        </div>
        <IconButton
          icon="previous"
          label="Previous (←)"
          isOff={place <= 0}
          onClick={() => step(-1)}
        />
        <IconButton
          icon="next"
          label="Next (→)"
          isOff={place < 0 || place === length - 1}
          onClick={() => step(1)}
        />
        <IconButton icon="close" label="Close (Esc)" onClick={() => update({ open: "" })} />
      </div>
      <div class={`stages panes-${panes.length}`} style={`--aspect: ${frame.width / frame.height}`}>
        {panes.map((pane) => {
          const worthNaming = pane.others.filter((mark) => mark.role !== "found" || isReview);
          return (
            <div class="stage-pane">
              <Stage
                image={image}
                region={region}
                look={look}
                subjects={pane.subjects}
                others={pane.others}
                named={layers.isOn(NAMES) ? [...pane.subjects, ...worthNaming] : []}
                onPick={(mark) => save({ token, region, picked: mark })}
              />
              {panes.length > 1 && pane.sight.badge}
            </div>
          );
        })}
        <div class="zoom">
          <IconButton icon="minus" label="Zoom out (−)" onClick={actions["-"]} />
          <IconButton icon="plus" label="Zoom in (+)" onClick={actions["+"]} />
          <IconButton
            icon="target"
            label="Zoom to the object (Z)"
            isOff={!subjects.length}
            onClick={actions.z}
          />
          <IconButton icon="fit" label="Whole image (0)" onClick={actions["0"]} />
        </div>
      </div>
      <div class="viewer-side">
        {props.children}
        {panes.map(
          ({ sight, described }) =>
            described.length > 0 && <About sight={sight} marks={described} />,
        )}
        {!data.pictures[image] && <p class="note">This file has no picture of this image.</p>}
        {[...subjects, ...visible].some(lacksOutline) && (
          <p class="note">Some shapes did not fit in this file, and are drawn as their boxes.</p>
        )}
        <fieldset class="layers">
          <legend>Layers</legend>
          {Object.entries(props.roles).map(([role, name]) => {
            const counts = sights.map(({ all }) => all.filter((mark) => mark.role === role).length);
            return (role !== "ignored" || counts.some(Boolean)) && layer(role, name, counts);
          })}
          {layer(NAMES, "Names (L)")}
        </fieldset>
        <p class="note" id="viewer-keys">
          Shift and the arrow keys move a zoomed picture.
        </p>
        {visible.length > 0 && (
          <div class="contents">
            <h3>In this image {listed.badge}</h3>
            {visible.slice(0, LISTED_MARKS).map((mark) => (
              <button
                type="button"
                aria-pressed={panes.some(({ described: [first] }) => first && isSame(first, mark))}
                onClick={() => save({ token, picked: mark, region: near([mark]) })}
              >
                <i class={`swatch role-${mark.role}`} />
                <bdi>{mark.name}</bdi>
                <small>{mark.fate}</small>
              </button>
            ))}
            {visible.length > LISTED_MARKS && (
              <p class="note">and {whole(visible.length - LISTED_MARKS)} more</p>
            )}
          </div>
        )}
      </div>
    </>
  );
}

/** The dialog around a lightbox. It is open while it has one. */
export function Modal({ children }: { children: ComponentChildren }) {
  const ref = useRef<HTMLDialogElement>(null);
  const visit = useRef({ token: "", hasClick: false }).current;
  const isOpen = Boolean(children);
  const { open } = usePage().state;
  if (isOpen) visit.token = open;
  useLayoutEffect(() => {
    const dialog = ref.current as HTMLDialogElement;
    if (isOpen) {
      visit.hasClick = false;
      dialog.showModal();
      dialog.focus(); // rather than its first button, which Enter would press
    } else if (visit.token) {
      dialog.close();
      focusCrop(visit.token);
    }
  }, [isOpen]);

  /** The second half of a double click on a crop falls on whatever the viewer has put there. */
  function dropStrayClick(event: MouseEvent) {
    if (event.detail > 1 && !visit.hasClick) {
      event.preventDefault();
      event.stopPropagation();
    } else if (event.type === "click") visit.hasClick = true;
  }

  return (
    <dialog
      ref={ref}
      class="viewer"
      tabIndex={-1}
      aria-labelledby="viewer-title"
      onClose={() => isOpen && !ref.current?.open && update({ open: "" })}
      onMouseDownCapture={dropStrayClick}
      onClickCapture={dropStrayClick}
    >
      {children}
    </dialog>
  );
}
