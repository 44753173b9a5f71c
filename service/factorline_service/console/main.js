// Route the URL to a page. A page is an async function that returns its elements.

import { session } from "./api.js";
import { setChildren, h } from "./dom.js";
import { renderHomePage } from "./home.js";
import { reloadPage } from "./links.js";
import { renderModelPage } from "./model.js";
import { renderEmptyState, renderFailure, renderLoading } from "./parts/states.js";
import { signIn } from "./sign-in.js";

const main = document.querySelector("main");
const account = document.querySelector("#account");
let navigation = new AbortController();

async function renderRoute([section, name, tab], signal) {
  if (!section) return renderHomePage();
  if (section === "models" && name) return renderModelPage(decodeURIComponent(name), tab);
  if (section === "new") return (await import("./train/page.js")).renderNewModelPage();
  if (section === "jobs" && name) return (await import("./train/job.js")).renderJobPage(name, signal);
  if (section === "keys") return (await import("./keys.js")).renderKeysPage();
  return renderEmptyState(
    "There is no such page",
    "Check the address.",
    h("a", { class: "button", href: "#/" }, "See the models"),
  );
}

async function showPage() {
  navigation.abort();
  const { signal } = (navigation = new AbortController());
  setChildren(main, renderLoading("Loading…"));
  const page = await renderRoute(location.hash.split("/").slice(1), signal).catch((error) =>
    renderFailure(error, reloadPage),
  );
  if (signal.aborted) return;
  setChildren(main, page);
  document.title = [main.querySelector("h1")?.textContent, "Factorline"].filter(Boolean).join(" · ");
  if (!main.querySelector("h1")) main.prepend(h("h1", { class: "unseen" }, "Factorline"));
  main.focus({ preventScroll: true });
}

function showAccount() {
  account.textContent = session.key ? "Sign out" : "Sign in";
}

account.addEventListener("click", async () => {
  if (session.key) {
    session.key = null;
    reloadPage();
  } else if ((await signIn()) && main.querySelector(".locked")) {
    reloadPage(); // Other pages are not reloaded, so they keep their state.
  }
});
addEventListener("sessionchange", showAccount);
addEventListener("hashchange", showPage);
// A file that misses its drop zone would otherwise replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
showAccount();
showPage();
