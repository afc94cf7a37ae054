// Which job's file a blob is. The node is asked once about each.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { shortId } from "../widgets.js";
import { jobTitle } from "./job-labels.js";

/** @typedef {{digest: string, job: string, owner: string | null, task: number | null, file: string}} BlobName */

export class BlobNames {
  /** @type {Map<string, BlobName | null>} */
  #blobs = new Map();
  /** The titles of the jobs that can be opened here. @type {Map<string, string | null>} */
  #titles = new Map();

  /**
   * Forgets every other blob.
   * @param {string[]} digests
   * @param {(node: string) => boolean} isOfThisSite Only the nodes of this site answer questions about their jobs.
   */
  async learn(digests, isOfThisSite) {
    const unknown = digests.filter((digest) => !this.#blobs.has(digest));
    /** @type {BlobName[]} */
    const found = unknown.length ? await post("/page/blob-names", unknown) : [];
    this.#blobs = new Map(digests.map((digest) => [digest, this.#blobs.get(digest) ?? null]));
    for (const name of found) this.#blobs.set(name.digest, name);
    for (const name of this.#blobs.values()) {
      if (!name || this.#titles.has(name.job) || (name.owner && !isOfThisSite(name.owner))) continue;
      this.#titles.set(name.job, null);
      // The job may have been forgotten, or its owner may be slow to answer. Its id is shown meanwhile.
      get(`/v1/jobs/${name.job}`).then(
        (job) => this.#titles.set(name.job, jobTitle(job)),
        () => {},
      );
    }
  }

  /** @param {string} digest */
  describe(digest) {
    const name = this.#blobs.get(digest);
    if (!name) return [shortId(digest)];
    const title = this.#titles.get(name.job);
    return [
      h("span", "cut mono", name.file),
      h(
        "span",
        "cut muted small",
        name.task === null ? "for " : `from task ${number(name.task)} of `,
        title ? h("a", { href: `#/jobs/${name.job}` }, title) : `job ${name.job}`,
      ),
    ];
  }
}
