/** The grid of crops or images that the state selects. */

import { cellTitle, chosenCell } from "../model/confusion";
import { count, ratesOf } from "../model/counting";
import type { Decisions } from "../model/decisions";
import { confidenceText, counted, figure, whole } from "../model/format";
import { FINDING, IMAGE, type Item, rowOf, tokenOf, typeOf } from "../model/item";
import { imageOf, type Listing } from "../model/lists";
import { CORRECT, FALSE, isChange, MISSED } from "../model/outcomes";
import { SCORE_BINS } from "../model/thresholds";
import { ALL, type Side, type View, withConfidence } from "../model/view";
import { useView } from "../ui/context";
import { Badge, Link } from "../ui/controls";
import { Pager, Tile, type TilePane, usePaging } from "./Grid";
import { imageMarks, itemMarks, type Mark, paneSides, relation } from "./marks";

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

function paneOf(view: View, decisions: Decisions, side: Side, each: Item, list: Listing): TilePane {
  const { data, scope } = view;
  const row = rowOf(each);
  const badge = paneSides(view).length > 1 && <Badge model={side.model} />;
  if (typeOf(each) === IMAGE) {
    const marks = imageMarks(view, side, row).filter(
      ({ role, table, row }) =>
        ["false", "missed", "correct"].includes(role) &&
        (scope.label === ALL || table.label[row] === scope.label),
    );
    const hasCount =
      !["errors", "fp", "fn"].includes(view.outcomeKey) && side === paneSides(view).at(-1);
    const own = hasCount ? `${view.outcome.name}: ${whole(list.perImage[row])} · ` : "";
    return { marks, badge, title: data.images.names[row], detail: own + imageSummary(marks) };
  }
  const marks = itemMarks(view, side, each);
  if (marks.length === 0)
    return { marks, badge, role: "ignored", title: "Nothing here", detail: "" };
  const [{ name, role, fate }] = marks;
  if (typeOf(each) === FINDING) {
    const { kind, label, suspicion } = side.model.findings[row];
    const title = `${data.findingKinds[kind].name}: ${data.classes[label]}`;
    const detail = decisions.of(side.model, row)?.name ?? `Suspicion ${figure(suspicion)}`;
    return { marks, badge, role, title, detail };
  }
  const lines = [role === "below" ? "Below the confidence" : fate, relation(data, side, marks)];
  return { marks, badge, role, title: name, detail: lines.filter(Boolean).join("\n") };
}

function ItemTile({ each, list }: { each: Item; list: Listing }) {
  const view = useView();
  const { side, decisions } = view;
  return (
    <Tile
      token={tokenOf(each)}
      image={imageOf(view, each) as number}
      panes={paneSides(view).map((own) => paneOf(view, decisions, own, each, list))}
      isWholeImage={typeOf(each) === IMAGE}
      isDecided={typeOf(each) === FINDING && Boolean(decisions.of(side.model, rowOf(each)))}
    />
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
  const page = usePaging(list.items.length, pageSize(view));
  const shown = [...list.items.subarray(page.first, page.stop)];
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

  return (
    <section class="card gallery" id="pictures" aria-labelledby="list-title">
      <div class="gallery-head">
        <div aria-live="polite">
          <h2 id="list-title" tabIndex={-1}>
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
            <ItemTile key={each} each={each} list={list} />
          ))}
        </ul>
      )}
      <Pager
        page={page}
        total={
          state.view === "images" ? counted(list.items.length, "image") : whole(list.items.length)
        }
      />
      <p class="note legend">
        Detections are solid and objects dashed. Violet is a detection below the confidence.{" "}
        {data.pictureNote}
      </p>
    </section>
  );
}
