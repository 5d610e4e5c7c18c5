import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Decisions } from "../model/decisions";
import type { View } from "../model/view";

export const ViewContext = createContext<View & { decisions: Decisions }>(null as never);

export const useView = () => useContext(ViewContext);
