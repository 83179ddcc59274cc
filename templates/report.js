// A notebook may hold several reports, and runs this once for each. Each is started once, and touches only itself.
for (const root of document.querySelectorAll(".mp:not(.mp-live)")) {
  if (!root.querySelector(".mp-appendices")) continue;
  root.classList.add("mp-live");
  const tree = readTree(root.querySelector(".mp-main tbody"));
  startTree(root, tree);
  startIcicle(root, tree);
  const notebookIsLight = document.body.dataset.jpThemeLight;
  if (notebookIsLight) root.dataset.theme = notebookIsLight === "true" ? "light" : "dark";
  root.querySelector(".mp-theme").addEventListener("click", () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
  });
}
