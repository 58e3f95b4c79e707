const plans = [...document.querySelectorAll("main")];
const dialog = document.querySelector("dialog");

document.getElementById("plan").addEventListener("change", (event) => {
  plans.forEach((plan, index) => (plan.hidden = index !== event.target.selectedIndex));
});

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const cell = (row) => row.cells[heading.cellIndex];
  const isFigure = body.rows.length > 0 && "value" in cell(body.rows[0]).dataset;
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : isFigure && heading.cellIndex > 0;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = (a, b) =>
    isFigure ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
  body.append(...[...body.rows].sort((a, b) => (descending ? -1 : 1) * compare(cell(a), cell(b))));
}

function openSource(button) {
  dialog.querySelector("h2").textContent = button.title;
  dialog.querySelector("pre").textContent = document.getElementById(button.dataset.source).content.textContent;
  dialog.showModal();
}

function showGroup(plan, number) {
  plan.querySelector(".chosen")?.classList.remove("chosen");
  const row = plan.querySelector(`tr[data-group="${number}"]`);
  row.hidden = false;
  row.classList.add("chosen");
  row.scrollIntoView({ block: "center" });
}

for (const plan of plans) {
  plan.addEventListener("click", ({ target }) => {
    if (target.closest("th")) sortBy(target.closest("th"));
    else if (target.dataset.source) openSource(target);
    else if (target.closest("[data-show]")) showGroup(plan, target.closest("[data-show]").dataset.show);
  });
  plan.querySelector("input").addEventListener("input", ({ target }) => {
    for (const row of plan.querySelectorAll("tbody tr")) {
      row.hidden = !row.textContent.toLowerCase().includes(target.value.toLowerCase());
    }
  });
  const graph = plan.querySelector(".scroll");
  graph.scrollLeft = (graph.scrollWidth - graph.clientWidth) / 2;
}
