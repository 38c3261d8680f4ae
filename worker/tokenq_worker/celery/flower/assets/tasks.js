// Flower's list of tasks, live, and with filters for the two states that it has none for.
import { every } from "./live.js";

$.fn.dataTable.ext.errMode = "none"; // live.js says what is wrong
const filter = (state) => $(`.task-state-filter[data-task-state="${state}"]`);
const newFilter = (state, text) => filter("RETRY").clone().attr("data-task-state", state).text(text);
filter("").after(newFilter("PENDING", "Queued"));
filter("RETRY").after(newFilter("REVOKED", "Revoked"));

$(() => {
  const table = $("#tasks-table").DataTable();
  table.on("draw", () => {
    table.columns.adjust();
    const shown = /(?:^|\s)state:(\w+)/i.exec(table.search())?.[1].toUpperCase() ?? "";
    for (const button of document.querySelectorAll(".task-state-filter")) {
      button.classList.toggle("active", button.dataset.taskState === shown);
      button.ariaPressed = button.dataset.taskState === shown;
    }
  });
  $("#tasks-table_filter input").attr("placeholder", "A job's id, or state:FAILURE");
  // Rows stay put under the pointer.
  every(2, () => document.querySelector("#tasks-table:hover") || table.ajax.reload(null, false));
});
