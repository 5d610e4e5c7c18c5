import { render } from "preact";
import { Agreement } from "./agreement/Agreement";
import type { AgreementData } from "./agreement/data";
import { type Data, readData } from "./model/data";
import { follow } from "./model/history";
import { recall, remember } from "./model/storage";
import { App } from "./ui/App";
import { focusCrop, revealPictures } from "./ui/navigation";

const byId = (id: string) => document.getElementById(id) as HTMLElement;
const root = document.documentElement;
const explorer = byId("explorer");

const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
const chosenTheme = recall("theme");
if (chosenTheme) root.dataset.theme = chosenTheme;
byId("theme").addEventListener("click", () => {
  root.dataset.theme = (root.dataset.theme ?? systemTheme) === "dark" ? "light" : "dark";
  remember("theme", root.dataset.theme);
});

function showExplorer(): void {
  explorer.scrollIntoView();
  revealPictures();
}

byId("skip").addEventListener("click", () => focusCrop());
for (const link of document.querySelectorAll(".overview a")) {
  link.addEventListener("click", (event) => follow(event as MouseEvent, showExplorer));
}

readData(byId("data").textContent ?? "").then((data) => {
  explorer.replaceChildren();
  const page =
    "pairs" in data ? <Agreement data={data as AgreementData} /> : <App data={data as Data} />;
  render(page, explorer);
});
