import { render } from "preact";
import { Agreement } from "./agreement/Agreement";
import type { AgreementData } from "./agreement/data";
import { type Data, readData } from "./model/data";
import { recall, remember } from "./model/storage";
import { App } from "./ui/App";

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

for (const link of document.querySelectorAll(".overview a")) {
  link.addEventListener("click", () => explorer.scrollIntoView());
}

readData(byId("data").textContent ?? "").then((data) => {
  explorer.replaceChildren();
  const page =
    "pairs" in data ? <Agreement data={data as AgreementData} /> : <App data={data as Data} />;
  render(page, explorer);
  // A shared link is about the explorer, not about the summary above it.
  if (location.hash && scrollY === 0) explorer.scrollIntoView();
});
