/** The lightbox of a report's item, which is also the place where labels are reviewed. */

import { useMemo } from "preact/hooks";
import { DECISIONS, UNDECIDED } from "../model/decisions";
import { update } from "../model/history";
import {
  DETECTION,
  FINDING,
  type Item,
  item,
  OBJECT,
  parseToken,
  rowOf,
  tokenOf,
  typeOf,
} from "../model/item";
import { imageOf, type Listing } from "../model/lists";
import type { Side, View } from "../model/view";
import { useView } from "../ui/context";
import { Badge } from "../ui/controls";
import { listTitle, pageSize } from "./Gallery";
import { Lightbox, Modal, type Sight, useKeys } from "./Lightbox";
import { imageMarks, itemMarks, paneSides, ROLES, relation } from "./marks";
import { Review } from "./Review";

const DECISION_OF_KEY = [
  ...DECISIONS.map(({ key, value }) => [key, value]),
  ["delete", UNDECIDED],
  ["backspace", UNDECIDED],
];

function sightOf(view: View, side: Side, each: Item, image: number): Sight {
  const { data } = view;
  const alone = { ...view, side, outcomeKey: "errors" };
  return {
    badge: <Badge model={side.model} />,
    all: imageMarks(view, side, image),
    opened: itemMarks(view, side, each),
    withPartner: ({ table, row }) =>
      itemMarks(alone, side, item(table === data.objects ? OBJECT : DETECTION, row)),
    facts(marks) {
      const object = marks.find((mark) => mark.table === data.objects);
      const index = object && `object index ${data.objects.position[object.row]}`;
      return [relation(data, side, marks), index];
    },
  };
}

function Opened({ each, image, list }: { each: Item; image: number; list: Listing }) {
  const view = useView();
  const { state, side, decisions } = view;
  const isReview = typeOf(each) === FINDING;
  const sides = paneSides(view);
  const sights = useMemo(() => sides.map((own) => sightOf(view, own, each, image)), [view.sides]);
  // What was opened may be hidden for having no picture. A step from there shows the hidden ones.
  const items = list.items.includes(each) ? list.items : list.entries;
  const place = items.indexOf(each);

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

  // A held key would decide on findings unseen.
  const onKey = (value: string) => (event: KeyboardEvent) => event.repeat || decide(value);
  const keys = isReview ? DECISION_OF_KEY : [];
  useKeys(Object.fromEntries(keys.map(([key, value]) => [key, onKey(value)])));

  const isLast = place < 0 || place === items.length - 1;
  return (
    <Lightbox
      token={tokenOf(each)}
      image={image}
      sights={sights}
      listed={sights[sides.indexOf(side)]}
      roles={ROLES}
      title={listTitle(view)}
      place={place}
      length={items.length}
      step={step}
      isReview={isReview}
    >
      {isReview && <Review row={rowOf(each)} isLast={isLast} decide={decide} />}
    </Lightbox>
  );
}

export function Viewer({ list }: { list: Listing }) {
  const view = useView();
  const each = parseToken(view.state.open);
  const isFindingOfList = each === null || typeOf(each) !== FINDING || view.outcomeKey === "audit";
  const image = each !== null && isFindingOfList ? imageOf(view, each) : undefined;
  return (
    <Modal>
      {each !== null && image !== undefined && <Opened each={each} image={image} list={list} />}
    </Modal>
  );
}
