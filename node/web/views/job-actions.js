// What can be done with a job or one of its tasks.

import { download, post, remove } from "../api.js";
import { openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { field, hint, input } from "../fields.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { button } from "../widgets.js";
import { endedTasks, jobTitle } from "./job-labels.js";
import { LIMITS } from "./job-spec.js";

/** @import { Page } from "../page.js" */
/** @import { Job } from "../types.js" */

/**
 * @param {Page} page
 * @param {Job} job
 * @param {boolean} canEdit Whether the form for a new job can start from this one.
 * @param {() => void} reload
 */
export function jobActions(page, job, canEdit, reload) {
  const [path, { succeeded, failed, canceled }] = [`/v1/jobs/${job.id}`, job.tasks];
  const cancel = () =>
    openDialog(
      page,
      `Cancel ${jobTitle(job)}?`,
      h("p", "", "Its running tasks are stopped, and no more start. The results so far stay."),
      {
        label: "Cancel the job",
        run: () => post(`${path}/cancel`).then(reload),
      },
    );
  const forget = () =>
    openDialog(page, `Forget ${jobTitle(job)}?`, h("p", "", "Its results are deleted from this node."), {
      label: "Forget the job",
      run: () => remove(path).then(() => (location.hash = "#/jobs")),
    });
  return [
    job.ended ? button("forget", "Forget", forget, "quiet") : button("stop", "Cancel", cancel),
    canEdit &&
      h("a", { class: "button", href: `#/submit?from=${job.id}` }, icon("edit"), "Edit and run again"),
    ...(failed + canceled > 0 ? retryButtons(page, job, null, reload) : []),
    succeeded + failed > 0 && downloadButton(page, job),
  ];
}

/**
 * @param {Page} page
 * @param {Job} job
 * @param {number | null} task With null, all tasks that have failed or were canceled run again.
 * @param {() => void} reload
 */
export function retryButtons(page, job, task, reload) {
  const tasks = task === null ? count(job.tasks.failed + job.tasks.canceled, "task") : `task ${task}`;
  const retry = (limits = {}) => post(`/page/jobs/${job.id}/retry`, { task, ...limits }).then(reload);
  const askForLimits = () => {
    const fields = LIMITS.map(([name, label]) => field(label, input(name, "as before")));
    const help = hint(
      "Write limits like `8GiB` and `2h`. One like `1GiB..8GiB` doubles for a task that runs out.",
    );
    openDialog(page, `Retry ${tasks} with more`, [h("div", "options", fields), help], {
      label: "Retry",
      run: retry,
    });
  };
  return [
    button("retry", `Retry ${tasks}`, () => page.act(retry)),
    button(null, "Retry with more…", askForLimits),
  ];
}

/**
 * @param {Page} page
 * @param {Job} job
 */
function downloadButton(page, job) {
  const isWhole = Boolean(job.ended) && endedTasks(job) === job.total;
  const name = `${job.name ?? job.id}${isWhole ? "" : "-partial"}.tar`;
  const save = () => page.act(() => download(`/v1/jobs/${job.id}/archive`, name));
  if (isWhole) return button("download", "Download results", save, "primary");
  return button("download", "Download partial results", save);
}
