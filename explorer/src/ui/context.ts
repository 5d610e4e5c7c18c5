import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Scenery } from "../model/data";
import type { Decisions } from "../model/decisions";
import type { State } from "../model/state";
import type { View } from "../model/view";

/** What every page has, which is all that links and pictures need. */
export const PageContext = createContext<{ data: Scenery; state: State }>(null as never);
export const usePage = () => useContext(PageContext);

export const ViewContext = createContext<View & { decisions: Decisions }>(null as never);
export const useView = () => useContext(ViewContext);
