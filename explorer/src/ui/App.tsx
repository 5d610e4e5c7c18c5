import { useMemo, useReducer } from "preact/hooks";
import type { Data } from "../model/data";
import { Decisions } from "../model/decisions";
import { follow } from "../model/history";
import { listing } from "../model/lists";
import { listOutcomes } from "../model/outcomes";
import { address, OF_PRESENTATION, type Patch, patched } from "../model/state";
import { ALL, resolve } from "../model/view";
import { Classes } from "../panels/Classes";
import { Compare } from "../panels/Compare";
import { Confidence } from "../panels/Confidence";
import { Confusion } from "../panels/Confusion";
import { Errors } from "../panels/Errors";
import { Labels } from "../panels/Labels";
import { Slices } from "../panels/Slices";
import { Gallery } from "../pictures/Gallery";
import { Viewer } from "../pictures/Viewer";
import { PageContext, ViewContext } from "./context";
import { Filters } from "./Filters";
import { NotFound, SkipLink, useAddress } from "./navigation";
import { Unstored } from "./Unstored";

const PANELS = {
  classes: Classes,
  errors: Errors,
  confusion: Confusion,
  confidence: Confidence,
  slices: Slices,
  compare: Compare,
  labels: Labels,
};
type PanelKey = keyof typeof PANELS;

/** Two panels are about pictures of their own, so their tabs bring those up. */
const OUTCOME_OF: Partial<Record<PanelKey, string>> = { compare: "lost", labels: "audit" };

export function App({ data }: { data: Data }) {
  const state = useAddress();
  const [, redraw] = useReducer<number, void>((count) => count + 1, 0);
  const outcomes = useMemo(() => listOutcomes(data), [data]);
  const decisions = useMemo(() => new Decisions(data, redraw), [data]);
  // One view for each state, so that a new decision leaves what was worked out from it valid.
  const view = useMemo(() => resolve(data, outcomes, state), [state]);
  const listKey = address({
    ...state,
    ...Object.fromEntries(OF_PRESENTATION.map((key) => [key, ""])),
  });
  const list = useMemo(() => listing(view), [listKey]);

  const keys = (Object.keys(PANELS) as PanelKey[]).filter(
    (key) =>
      (data.hasErrorTypes || !["errors", "confusion", "labels"].includes(key)) &&
      (key !== "compare" || data.models.length > 1) &&
      (key !== "slices" || data.sizes.length + data.slices.length > 0),
  );
  const panel = keys.find((key) => key === state.panel) ?? "classes";
  const Panel = PANELS[panel];
  const tab = (key: PanelKey): Patch => {
    const outcome = OUTCOME_OF[key] ?? (view.outcomeKey === OUTCOME_OF[panel] ? "errors" : null);
    return outcome ? { panel: key, outcome } : { panel: key };
  };
  const { label, size, slice } = view.scope;
  const filters = [
    ["class", label],
    ["size", size],
    ["slice", slice],
  ] as const;
  const unapplied = filters.filter(([, index]) => index === ALL).map(([key]) => key);
  return (
    <ViewContext.Provider value={{ ...view, decisions }}>
      <PageContext.Provider value={view}>
        <Filters />
        <Unstored />
        <NotFound missing={unapplied} />
        <div class="panes">
          <section class="card panel" aria-labelledby="panel-title">
            <h2 id="panel-title" class="unseen">
              Counts and charts
            </h2>
            <nav class="tabs" aria-label="Panels">
              {keys.map((key) => (
                <a
                  href={address(patched(state, tab(key)))}
                  aria-current={key === panel || undefined}
                  onClick={follow}
                >
                  {key[0].toUpperCase() + key.slice(1)}
                </a>
              ))}
            </nav>
            <SkipLink />
            <Panel />
          </section>
          <Gallery list={list} />
        </div>
        <Viewer list={list} />
      </PageContext.Provider>
    </ViewContext.Provider>
  );
}
