// Conveniences only: every page and link works without them.

// Say when a run has written more. Reloading unasked would move what the reader is looking at.
const news = document.querySelector("#news");
const silence = document.querySelector("#silence");
const watch = async () => {
  if (!document.hidden) {
    const version = await fetch("/version", { signal: AbortSignal.timeout(10000) })
      .then((reply) => (reply.ok ? reply.text() : null))
      .catch(() => null);
    silence.hidden = version !== null;
    news.hidden = version === null || version === news.dataset.version;
  }
  setTimeout(watch, 2000);
};
setTimeout(watch, 2000);
news.addEventListener("click", () => location.reload());

for (const command of document.querySelectorAll(".command")) {
  command.append(Object.assign(document.createElement("button"), { textContent: "Copy" }));
}
addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  for (const button of document.querySelectorAll(".command button")) button.textContent = "Copy";
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

// Only a factor that is asked about has a baseline to choose.
const offerBaselines = () => {
  const checked = [...document.querySelectorAll("[name=factor]:checked")].map((box) => box.value);
  for (const menu of document.querySelectorAll("[data-factor]")) {
    menu.disabled = checked.length ? !checked.includes(menu.dataset.factor) : "implied" in menu.dataset;
    menu.parentElement.hidden = menu.disabled;
  }
};
addEventListener("change", offerBaselines);
// After Back, a form has to show the question that this page answers, and not what was typed since.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted && document.querySelector(".verdict")) location.reload(); // Its label may have been given since.
  if (persisted) for (const form of document.forms) form.reset();
  offerBaselines();
});

const box = document.querySelector("textarea");
box?.setSelectionRange(box.value.length, box.value.length);

const visit = (element, block = "start") => {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block });
};
// A new visit opens at its step, or at the text that was searched for. A reload stays where the reader was.
addEventListener("load", () => {
  if (performance.getEntriesByType("navigation")[0].type !== "navigate") return;
  const step = document.querySelector(".step:target");
  if (step) visit(step);
  (step ?? document).querySelector("mark")?.scrollIntoView({ block: "center" });
});

// The step that has the focus, or after scrolling away from it the first one in view.
const currentStep = (steps) => {
  const isInView = (step) => {
    const { top, bottom } = step.getBoundingClientRect();
    return bottom > parseFloat(getComputedStyle(step).scrollMarginTop) + 1 && top < innerHeight;
  };
  const focused = document.activeElement.closest(".step[id]");
  if (focused && isInView(focused)) return steps.indexOf(focused);
  return scrollY ? steps.findIndex(isInView) : -1;
};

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
    const steps = [...document.querySelectorAll(".step[id]:not(details:not([open]) > *)")];
    const next = steps[Math.max(currentStep(steps) + (key === "j" ? 1 : -1), 0)];
    if (!next) return;
    location.replace(`#${next.id}`);
    visit(next);
  }
});
