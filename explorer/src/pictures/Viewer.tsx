/** The whole image behind a crop, and the place where labels are reviewed. */

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { DECISIONS, UNDECIDED } from "../model/decisions";
import { whole } from "../model/format";
import { FINDING, type Item, parseToken, rowOf, tokenOf, typeOf } from "../model/item";
import { imageOf, type Listing } from "../model/lists";
import { update } from "../model/state";
import type { Side } from "../model/view";
import { useView } from "../ui/context";
import { Badge, IconButton } from "../ui/controls";
import { listTitle, pageSize } from "./Gallery";
import { crop, frameOf, lacksOutline, type Rect } from "./geometry";
import {
  imageMarks,
  isSame,
  itemMarks,
  type Mark,
  paneSides,
  ROLES,
  type Role,
  relation,
} from "./marks";
import { Review } from "./Review";
import { Stage, zoomed } from "./Stage";

const ZOOM_STEP = 1.6;
const LISTED_MARKS = 100;
const NAMES = "names";
const DECISION_OF_KEY = new Map([
  ...DECISIONS.map(({ key, value }) => [key, value] as const),
  ["delete", UNDECIDED],
  ["backspace", UNDECIDED],
]);

interface Pane {
  side: Side;
  all: Mark[];
  subjects: Mark[];
  /** What the text beside the picture is about. */
  described: Mark[];
  others: Mark[];
}

/** `switched` has the layers that are not as usual. A review starts with only the labels. */
function useLayers(isReview: boolean) {
  const switched = useView().state.layers.split("_").filter(Boolean);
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

/** Listens for plain keys while the viewer is open. Escape closes it before the page is redrawn. */
function useKeys(onKey: (event: KeyboardEvent) => void) {
  useLayoutEffect(() => {
    function listener(event: KeyboardEvent) {
      const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
      if (isPlain && document.querySelector(".viewer[open]")) onKey(event);
    }
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  });
}

function Subject({ pane: { side, described: subjects } }: { pane: Pane }) {
  const { data } = useView();
  const object = subjects.find((mark) => mark.table === data.objects);
  const facts = [
    relation(data, side, subjects),
    object && `object index ${data.objects.position[object.row]}`,
  ];
  return (
    <div class="about">
      <h3>
        <Badge model={side.model} />
        <bdi>{subjects[0].name}</bdi>
      </h3>
      <p>
        <i class={`swatch role-${subjects[0].role}`} />
        {subjects[0].fate}
        {subjects[0].role === "below" && ", but below the confidence"}
      </p>
      <p class="note">{facts.filter(Boolean).join(" · ")}</p>
    </div>
  );
}

function Opened({ each, image, list }: { each: Item; image: number; list: Listing }) {
  const view = useView();
  const { data, state, side, decisions } = view;
  const isReview = typeOf(each) === FINDING;
  const layers = useLayers(isReview);
  const frame = frameOf(data, image);
  // The zoom and the picked mark belong to one item, so the next starts afresh.
  const fresh = { each, region: frame, picked: null as Mark | null };
  const [saved, save] = useState(fresh);
  const { region, picked } = saved.each === each ? saved : fresh;
  const look = (change: (region: Rect) => Rect) =>
    save((last) => {
      const now = last.each === each ? last : fresh;
      return { ...now, region: change(now.region) };
    });
  const pick = (mark: Mark | null) => save({ each, region, picked: mark });

  const panes = useMemo(
    () =>
      paneSides(view).map((own): Pane => {
        const all = imageMarks(view, own, image);
        const pickedHere = all.filter((mark) => picked && isSame(mark, picked));
        // A finding stays bold whatever is picked, since "this label" in its question means it.
        const chosen = picked && !isReview ? pickedHere : itemMarks(view, own, each);
        // What was opened shows even if its layer starts off, but not once that is switched off.
        const isHidden = (mark: Mark) =>
          !layers.isOn(mark.role) && !isReview && mark.role !== "below";
        const others = all.filter(
          (mark) => layers.isOn(mark.role) && !chosen.some((one) => isSame(one, mark)),
        );
        const subjects = chosen.filter((mark) => !isHidden(mark));
        return { side: own, all, subjects, described: isReview ? pickedHere : subjects, others };
      }),
    [view.sides, picked],
  );
  const subjects = panes.flatMap((pane) => pane.subjects);
  // What was opened may be hidden for having no picture. A step from there shows the hidden ones.
  const items = list.items.includes(each) ? list.items : list.entries;
  const place = items.indexOf(each);
  const isLast = place < 0 || place === items.length - 1;

  function step(by: number) {
    if (place < 0 || items[place + by] === undefined) return;
    const page = String(Math.floor((place + by) / pageSize(view)) + 1);
    const unpictured = items === list.items ? state.unpictured : "shown";
    update({ open: tokenOf(items[place + by]), page, unpictured }, "replace");
  }

  function decide(value: string) {
    decisions.set(side.model, rowOf(each), value);
    if (value !== UNDECIDED) step(1);
  }

  const zoom = (factor: number) => look((now) => zoomed(now, frame, factor));
  const actions: Record<string, () => void> = {
    arrowleft: () => step(-1),
    arrowright: () => step(1),
    "+": () => zoom(ZOOM_STEP),
    "=": () => zoom(ZOOM_STEP),
    "-": () => zoom(1 / ZOOM_STEP),
    "0": () => look(() => frame),
    z: () => look(() => crop(subjects, frame, frame.width / frame.height)),
    l: () => layers.toggle(NAMES),
  };
  useKeys((event) => {
    const key = event.key.toLowerCase();
    const decision = isReview ? DECISION_OF_KEY.get(key) : undefined;
    if (decision === undefined && !Object.hasOwn(actions, key)) return;
    event.preventDefault();
    if (decision === undefined) actions[key]();
    else if (!event.repeat) decide(decision); // a held key would decide on findings unseen
  });

  const listed = (panes.find((pane) => pane.side.model === side.model) as Pane).all;
  const visible = listed.filter((mark) => layers.isOn(mark.role));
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
            {listTitle(view)}
            {place >= 0 && `: ${whole(place + 1)} of ${whole(items.length)}`}
          </p>
        </div>
        <IconButton
          icon="previous"
          label="Previous (←)"
          isOff={place <= 0}
          onClick={() => step(-1)}
        />
        <IconButton icon="next" label="Next (→)" isOff={isLast} onClick={() => step(1)} />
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
                onPick={pick}
              />
              {panes.length > 1 && <Badge model={pane.side.model} />}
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
        {isReview && <Review row={rowOf(each)} isLast={isLast} decide={decide} />}
        {panes.map((pane) => pane.described.length > 0 && <Subject pane={pane} />)}
        {!data.pictures[image] && <p class="note">This file has no picture of this image.</p>}
        {[...subjects, ...visible].some(lacksOutline) && (
          <p class="note">Some shapes did not fit in this file, and are drawn as their boxes.</p>
        )}
        <fieldset class="layers">
          <legend>Layers</legend>
          {(Object.keys(ROLES) as Role[]).map((role) => {
            const counts = panes.map(
              (pane) => pane.all.filter((mark) => mark.role === role).length,
            );
            return (role !== "ignored" || counts.some(Boolean)) && layer(role, ROLES[role], counts);
          })}
          {layer(NAMES, "Names (L)")}
        </fieldset>
        {visible.length > 0 && (
          <div class="contents">
            <h3>
              In this image <Badge model={side.model} />
            </h3>
            {visible.slice(0, LISTED_MARKS).map((mark) => (
              <button
                type="button"
                aria-pressed={panes.some((pane) => pane.described.some((one) => isSame(one, mark)))}
                onClick={() =>
                  save({
                    each,
                    picked: mark,
                    region: crop([mark], frame, frame.width / frame.height),
                  })
                }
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

export function Viewer({ list }: { list: Listing }) {
  const view = useView();
  const ref = useRef<HTMLDialogElement>(null);
  const each = parseToken(view.state.open);
  const isFindingOfList = each === null || typeOf(each) !== FINDING || view.outcomeKey === "audit";
  const image = each !== null && isFindingOfList ? imageOf(view, each) : undefined;
  const isOpen = image !== undefined;
  useLayoutEffect(() => {
    if (!isOpen) return ref.current?.close();
    ref.current?.showModal();
    ref.current?.focus(); // rather than its first button, which Enter would press
  }, [isOpen]);
  return (
    <dialog
      ref={ref}
      class="viewer"
      tabIndex={-1}
      aria-labelledby="viewer-title"
      onClose={() => isOpen && update({ open: "" })}
    >
      {each !== null && isOpen && <Opened each={each} image={image} list={list} />}
    </dialog>
  );
}
