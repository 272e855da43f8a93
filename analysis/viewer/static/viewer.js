// Conveniences only: every page and link works without them.

// Say when a run has written more. Reloading unasked would move what the reader is looking at.
const news = document.querySelector("#news");
const watch = setInterval(async () => {
  if (document.hidden || !news.dataset.version) return;
  const version = await fetch("/version").then((reply) => reply.text(), () => null);
  if (version === news.dataset.version) return;
  news.hidden = version === null;
  clearInterval(watch);
}, 2000);
news.addEventListener("click", () => location.reload());

for (const command of document.querySelectorAll(".command")) {
  command.append(Object.assign(document.createElement("button"), { textContent: "Copy" }));
}
addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
});

// Steps are laid out only as they come into view, so a step in the address is put in place once more.
const visit = (element) => {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
};
addEventListener("load", () => {
  const step = document.querySelector(".step:target");
  if (step && performance.getEntriesByType("navigation")[0].type === "navigate") visit(step);
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.matches("textarea") && key === "Enter" && (event.ctrlKey || event.metaKey)) {
    return target.form.requestSubmit();
  }
  if (target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!event.repeat) document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.click();
  if (key === "/") {
    event.preventDefault();
    document.querySelector("header input[name=q]").focus();
  }
  if (key === "j" || key === "k") {
    const steps = [...document.querySelectorAll(".step[id]")];
    const next = steps[Math.max(steps.indexOf(target.closest(".step[id]")) + (key === "j" ? 1 : -1), 0)];
    if (!next) return;
    location.replace(`#${next.id}`);
    visit(next);
  }
});
