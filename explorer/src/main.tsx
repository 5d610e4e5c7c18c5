import { render } from "preact";
import { readData } from "./model/data";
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
  render(<App data={data} />, explorer);
  // A shared link is about the explorer, not about the summary above it.
  if (location.hash && scrollY === 0) explorer.scrollIntoView();
});
