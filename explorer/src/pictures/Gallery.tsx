/** The grid of crops or images that the state selects. */

import { cellTitle, chosenCell } from "../model/confusion";
import { count, ratesOf } from "../model/counting";
import { confidenceText, counted, figure, whole } from "../model/format";
import { FINDING, IMAGE, type Item, rowOf, tokenOf, typeOf } from "../model/item";
import { imageOf, type Listing } from "../model/lists";
import { CORRECT, FALSE, isChange, MISSED } from "../model/outcomes";
import { update } from "../model/state";
import { SCORE_BINS } from "../model/thresholds";
import { ALL, type Side, type View, withConfidence } from "../model/view";
import { useView } from "../ui/context";
import { Badge, IconButton, Link } from "../ui/controls";
import { clamp, crop, frameOf } from "./geometry";
import { imageMarks, itemMarks, type Mark, paneSides, relation } from "./marks";
import { Scene } from "./Scene";

const TILE_ASPECT = 4 / 3;
const TALLIES = [
  { outcome: "tp", name: "correct", role: "correct", mask: CORRECT },
  { outcome: "fp", name: "false", role: "false", mask: FALSE },
  { outcome: "fn", name: "missed", role: "missed", mask: MISSED },
];

export const pageSize = (view: View) =>
  isChange(view.outcomeKey) || view.state.view === "images" ? 12 : 24;

export function listTitle(view: View): string {
  const { data, state, outcomeKey, outcome } = view;
  if (outcomeKey === "cell") return cellTitle(view, ...chosenCell(view));
  if (outcomeKey === "bin")
    return `Scores from ${Number(state.detail) / SCORE_BINS} to ${(Number(state.detail) + 1) / SCORE_BINS}`;
  return (
    outcomeKey === "audit" && Object.hasOwn(data.findingKinds, state.detail)
      ? data.findingKinds[state.detail]
      : outcome
  ).name;
}

function imageSummary(marks: Mark[]): string {
  const total = (role: string) => whole(marks.filter((mark) => mark.role === role).length);
  return `${total("false")} false, ${total("missed")} missed`;
}

function Caption({
  each,
  side,
  marks,
  list,
}: {
  each: Item;
  side: Side;
  marks: Mark[];
  list: Listing;
}) {
  const view = useView();
  const { data, decisions } = view;
  const row = rowOf(each);
  let [title, role, detail] = [marks[0]?.name ?? "Nothing here", marks[0]?.role ?? "ignored", ""];
  if (typeOf(each) === IMAGE) {
    [title, role, detail] = [data.images.names[row], "ignored", imageSummary(marks)];
    if (!["errors", "fp", "fn"].includes(view.outcomeKey) && side === paneSides(view).at(-1)) {
      detail = `${view.outcome.name}: ${whole(list.perImage[row])} · ${detail}`;
    }
  } else if (typeOf(each) === FINDING) {
    const { kind, label, suspicion } = side.model.findings[row];
    title = `${data.findingKinds[kind].name}: ${data.classes[label]}`;
    detail = decisions.of(side.model, row)?.name ?? `Suspicion ${figure(suspicion)}`;
  } else if (marks.length) {
    detail = [
      marks[0].role === "below" ? "Below the confidence" : marks[0].fate,
      relation(data, side, marks),
    ]
      .filter(Boolean)
      .join("\n");
  }
  return (
    <span class="caption" title={`${title}\n${detail}`}>
      <b>
        {paneSides(view).length > 1 && <Badge model={side.model} />}
        {typeOf(each) !== IMAGE && <i class={`swatch role-${role}`} />}
        <bdi>{title}</bdi>
      </b>
      <small>{detail}</small>
    </span>
  );
}

function Tile({ each, list }: { each: Item; list: Listing }) {
  const view = useView();
  const { data, scope } = view;
  const image = imageOf(view, each) as number;
  const isImage = typeOf(each) === IMAGE;
  const isDrawn = ({ role, table, row }: Mark) =>
    ["false", "missed", "correct"].includes(role) &&
    (scope.label === ALL || table.label[row] === scope.label);
  const panes = paneSides(view).map((side) => ({
    side,
    marks: isImage ? imageMarks(view, side, image).filter(isDrawn) : itemMarks(view, side, each),
  }));
  const region = crop(
    isImage ? [] : panes.flatMap((pane) => pane.marks),
    frameOf(data, image),
    TILE_ASPECT,
  );
  const decision = typeOf(each) === FINDING && view.decisions.of(view.side.model, rowOf(each));
  return (
    <li>
      <Link to={{ open: tokenOf(each) }} class={decision ? "tile is-decided" : "tile"} stays>
        {panes.map(({ side, marks }) => (
          <span class="pane">
            <span class="frame">
              <Scene
                data={data}
                image={image}
                view={region}
                subjects={isImage ? [] : marks}
                others={isImage ? marks : []}
              />
            </span>
            <Caption each={each} side={side} marks={marks} list={list} />
          </span>
        ))}
      </Link>
    </li>
  );
}

function Tallies() {
  const { data, side, scope } = useView();
  const counts = count(data, side, scope);
  const { precision, recall, f1 } = ratesOf(counts);
  return (
    <div class="tallies" id="tallies">
      <Badge model={side.model} />
      {TALLIES.map(({ outcome, name, role, mask }) => (
        <Link to={{ outcome }} stays>
          <i class={`swatch role-${role}`} />
          <b>{whole(counts.of(mask))}</b> {name}
        </Link>
      ))}
      <span>
        Precision <b>{figure(precision)}</b> Recall <b>{figure(recall)}</b> F1 <b>{figure(f1)}</b>
      </span>
    </div>
  );
}

function Empty() {
  const { side, outcome, outcomeKey } = useView();
  const lowerMayHelp = (outcome.mask & (FALSE | CORRECT)) !== 0 && outcomeKey !== "bin";
  return (
    <p class="empty">
      Nothing passes these filters.{" "}
      {lowerMayHelp && side.confidence > (side.model.detections.score.at(-1) ?? Infinity) && (
        <Link to={withConfidence(side.model, "any")} stays>
          Try any confidence
        </Link>
      )}
    </p>
  );
}

export function Gallery({ list }: { list: Listing }) {
  const view = useView();
  const { data, state, scope, side, outcome, outcomeKey } = view;
  const size = pageSize(view);
  const pages = Math.ceil(list.items.length / size);
  const page = clamp(Math.floor(Number(state.page)) || 1, 1, pages);
  const shown = [...list.items.subarray((page - 1) * size, page * size)];
  const filters = [
    data.classes[scope.label],
    data.sizes[scope.size]?.name,
    data.slices[scope.slice]?.name,
    !isChange(outcomeKey) &&
      outcomeKey !== "audit" &&
      outcomeKey !== "bin" &&
      confidenceText(side.confidence),
  ].filter(Boolean);
  const meaning = state.view === "images" ? "The images with the most of them" : outcome.meaning;

  function turn(by: number) {
    update({ page: String(page + by) });
    const pictures = document.getElementById("pictures") as HTMLElement;
    if (pictures.getBoundingClientRect().top < 0) pictures.scrollIntoView();
  }

  return (
    <section class="card gallery" id="pictures" aria-labelledby="list-title">
      <div class="gallery-head">
        <div aria-live="polite">
          <h2 id="list-title">
            <bdi>{listTitle(view)}</bdi> <span id="list-total">{whole(list.total)}</span>
          </h2>
          <p class="note">{[meaning, ...filters].join(" · ")}</p>
        </div>
        <div class="switch">
          <Link to={{ view: "objects" }} stays>
            Objects
          </Link>
          <Link to={{ view: "images" }} stays>
            Images
          </Link>
        </div>
      </div>
      <Tallies />
      {list.canHideUnpictured && (
        <p class="note" id="unpictured">
          {whole(list.unpictured)} of these {list.unpictured === 1 ? "has" : "have"} no picture in
          this file.{" "}
          <Link to={{ unpictured: state.unpictured ? "" : "shown" }} stays>
            {state.unpictured ? "Hide them" : "Show their shapes too"}
          </Link>
        </p>
      )}
      {shown.length === 0 ? (
        <Empty />
      ) : (
        <ul
          class={`grid panes-${paneSides(view).length} ${state.view === "images" ? "of-images" : ""}`}
        >
          {shown.map((each) => (
            <Tile key={each} each={each} list={list} />
          ))}
        </ul>
      )}
      {pages > 1 && (
        <nav class="pager" aria-label="Pages">
          <IconButton
            icon="previous"
            label="Previous page"
            isOff={page === 1}
            onClick={() => turn(-1)}
          />
          {whole((page - 1) * size + 1)} to {whole((page - 1) * size + shown.length)} of{" "}
          {state.view === "images" ? counted(list.items.length, "image") : whole(list.items.length)}
          <IconButton
            icon="next"
            label="Next page"
            isOff={page === pages}
            onClick={() => turn(1)}
          />
        </nav>
      )}
      <p class="note legend">
        Detections are solid and objects dashed. Violet is a detection below the confidence.{" "}
        {data.pictureNote}
      </p>
    </section>
  );
}
