/** The page of two sets of boxes: counts by cause and by class, which lead to their pictures. */

import { useMemo } from "preact/hooks";
import { figure, whole } from "../model/format";
import { update } from "../model/history";
import type { Patch } from "../model/state";
import { Pager, Tile, usePaging } from "../pictures/Grid";
import { Lightbox, Modal, type Sight } from "../pictures/Lightbox";
import { isSame } from "../pictures/marks";
import { PageContext, usePage } from "../ui/context";
import { CountCell, Head, Link, Section, Table } from "../ui/controls";
import { NotFound, useAddress } from "../ui/navigation";
import {
  type AgreementData,
  CAUSE_NAMES,
  labelsOf,
  MATCHED,
  marksOf,
  overlapText,
  ROLES,
} from "./data";

const PAGE_SIZE = 24;
const SIDES = ["a", "b"];
const ANY = "errors"; // the address's usual outcome, which here is every disagreement

/** The pairs that pass the address's cause, class and side. */
function pairsIn(data: AgreementData, outcome: string, name: string, side: string): number[] {
  const cause = data.causes.findIndex(({ key }) => key === outcome);
  const label = data.classes.indexOf(name);
  return [...data.pairs.cause.keys()].filter((pair) => {
    const own = data.pairs.cause[pair];
    if (cause < 0 ? own === MATCHED : own !== cause) return false;
    return labelsOf(data, pair).some(
      (each, at) => each >= 0 && (label < 0 || each === label) && (!side || SIDES[at] === side),
    );
  });
}

/** For each class and cause, how many boxes A has and how many B has. */
function countBoxes(data: AgreementData): number[][][] {
  const counts = data.classes.map(() => data.causes.map(() => [0, 0]));
  data.pairs.cause.forEach((cause, pair) => {
    labelsOf(data, pair).forEach((label, side) => {
      if (label >= 0) counts[label][cause][side]++;
    });
  });
  return counts;
}

const sum = (values: number[]) => values.reduce((total, each) => total + each, 0);

function Counts({ data }: { data: AgreementData }) {
  const { state } = usePage();
  const counts = useMemo(() => countBoxes(data), [data]);
  const chosen = counts[data.classes.indexOf(state.class)];
  const inScope = chosen ? [chosen] : counts;
  const cells = (totals: number[], to: Patch) =>
    totals.map((count, side) => <CountCell count={count} to={{ ...to, detail: SIDES[side] }} />);
  const figuresOf = (classes: number[][][]) => {
    const matched = sum(classes.map((causes) => causes[MATCHED][0]));
    const only = [0, 1].map((side) => sum(classes.flat().map((each) => each[side])) - matched);
    return { matched, only, f1: (2 * matched) / (2 * matched + sum(only)) };
  };
  const classes = data.classes
    .map((name, label) => ({ name, ...figuresOf([counts[label]]) }))
    .filter(({ f1 }) => f1 >= 0)
    .sort((one, other) => one.f1 - other.f1);
  return (
    <section class="card panel" aria-label="Counts">
      <Section
        title={
          chosen ? (
            <>
              Why <bdi>{state.class}</bdi> differs
            </>
          ) : (
            "Why they differ"
          )
        }
      >
        <Table label="Causes" id="cause-table" class="explained">
          <Head names={["Cause", "Only A", "Only B"]} />
          <tbody>
            {Object.entries(CAUSE_NAMES).map(([key, name]) => {
              const cause = data.causes.findIndex((each) => each.key === key);
              const totals = [0, 1].map((side) => sum(inScope.map((own) => own[cause][side])));
              if (cause === MATCHED || sum(totals) === 0) return null;
              return (
                <tr class={state.outcome === key ? "is-chosen" : undefined}>
                  <th scope="row">
                    <Link to={{ outcome: key }}>{name}</Link>
                    <small>{data.causes[cause].meaning}</small>
                  </th>
                  {cells(totals, { outcome: key })}
                </tr>
              );
            })}
          </tbody>
        </Table>
      </Section>
      <Section title="Classes" note="The lowest F1 first.">
        <Table label="Classes" id="class-table" class="tall">
          <Head names={["Class", "F1", "Matched", "Only A", "Only B"]} />
          <tbody>
            {[{ name: "", ...figuresOf(counts) }, ...classes].map(({ name, matched, only, f1 }) => (
              <tr class={state.class === name ? "is-chosen" : undefined}>
                <th scope="row">
                  <Link to={{ class: name, outcome: ANY }}>
                    {name ? <bdi>{name}</bdi> : <b>All classes</b>}
                  </Link>
                </th>
                <td class="strong">{figure(f1)}</td>
                <CountCell count={matched} to={{ class: name, outcome: "matched" }} />
                {cells(only, { class: name, outcome: ANY })}
              </tr>
            ))}
          </tbody>
        </Table>
      </Section>
    </section>
  );
}

interface ListProps {
  data: AgreementData;
  pairs: number[];
  title: string;
}

function Crops({ data, pairs, title }: ListProps) {
  const { state } = usePage();
  const page = usePaging(pairs.length, PAGE_SIZE);
  const order = state.outcome === "matched" ? "The least overlap first" : "The worst first";
  const side = SIDES.includes(state.detail) && `only in ${state.detail.toUpperCase()}`;
  return (
    <section class="card gallery" id="pictures" aria-labelledby="list-title">
      <div class="gallery-head">
        <div aria-live="polite">
          <h2 id="list-title" tabIndex={-1}>
            {title} <span id="list-total">{whole(pairs.length)}</span>
          </h2>
          <p class="note">{[order, state.class, side].filter(Boolean).join(" · ")}</p>
        </div>
      </div>
      {pairs.length === 0 ? (
        <p class="empty">There are none.</p>
      ) : (
        <ul class="grid panes-1">
          {pairs.slice(page.first, page.stop).map((pair) => {
            const marks = marksOf(data, pair);
            const [{ name, role, fate }, other] = marks;
            const partner = [other?.name, overlapText(data, pair)].filter(Boolean).join(", ");
            return (
              <Tile
                key={pair}
                token={String(pair)}
                image={data.pairs.image[pair]}
                panes={[{ marks, role, title: name, detail: `${fate}\n${partner}`.trim() }]}
              />
            );
          })}
        </ul>
      )}
      <Pager page={page} total={whole(pairs.length)} />
      <p class="note legend">A is dashed, and B is solid. {data.pictureNote}</p>
    </section>
  );
}

function sightOf(data: AgreementData, pair: number): Sight {
  const { image } = data.pairs;
  const here = [...image.keys()]
    .filter((each) => image[each] === image[pair])
    .map((each) => ({ pair: each, marks: marksOf(data, each) }));
  const pairOf = (mark: Sight["all"][0]) =>
    here.find(({ marks }) => marks.some((each) => isSame(each, mark))) ?? here[0];
  return {
    all: here.flatMap(({ marks }) => marks),
    opened: marksOf(data, pair),
    withPartner: (mark) => [mark, ...pairOf(mark).marks.filter((each) => !isSame(each, mark))],
    facts: ([own, other]) => [
      other?.name,
      overlapText(data, pairOf(own).pair),
      `index ${(own.table as AgreementData["objects"]).position[own.row]}`,
    ],
  };
}

function Opened({ data, pairs, title, pair }: ListProps & { pair: number }) {
  const sights = useMemo(() => [sightOf(data, pair)], [pair]);
  const place = pairs.indexOf(pair);

  function step(by: number) {
    if (place < 0 || pairs[place + by] === undefined) return;
    const page = String(Math.floor((place + by) / PAGE_SIZE) + 1);
    update({ open: String(pairs[place + by]), page }, "replace");
  }

  return (
    <Lightbox
      token={String(pair)}
      image={data.pairs.image[pair]}
      sights={sights}
      listed={sights[0]}
      roles={ROLES}
      title={title}
      place={place}
      length={pairs.length}
      step={step}
    />
  );
}

export function Agreement({ data }: { data: AgreementData }) {
  const state = useAddress();
  const filters = [state.outcome, state.class, state.detail] as const;
  const pairs = useMemo(() => pairsIn(data, ...filters), filters);
  const title = Object.hasOwn(CAUSE_NAMES, state.outcome)
    ? CAUSE_NAMES[state.outcome]
    : "Disagreements";
  const isOpen = /^\d+$/.test(state.open) && Number(state.open) < data.pairs.cause.length;
  return (
    <PageContext.Provider value={{ data, state }}>
      <NotFound missing={data.classes.includes(state.class) ? [] : ["class"]} />
      <div class="panes agreement">
        <Counts data={data} />
        <Crops data={data} pairs={pairs} title={title} />
      </div>
      <Modal>
        {isOpen && <Opened data={data} pairs={pairs} title={title} pair={Number(state.open)} />}
      </Modal>
    </PageContext.Provider>
  );
}
