// What the node answers, as far as the page reads it. Only the type checker loads this file.

/** @typedef {"queued" | "running" | "succeeded" | "failed" | "canceled" | "skipped"} State */
/** @typedef {"ftp" | "bittorrent" | "stream"} Protocol */
/** @typedef {"known" | "supplying" | "working"} Level */
/** @typedef {string | number[]} Bytes Numbers, if they are not UTF-8. */
/** @typedef {{digest: string, size: number}} BlobRef */
/** @typedef {{inline: Bytes} | {blob: BlobRef} | {packed: {size: number}}} Content */
/** @typedef {{exited: number} | {signaled: number} | {failed: string} | {unable: string}} Outcome */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {number} seq
 * @property {string | null} name
 * @property {string} user
 * @property {string} command
 * @property {State} state
 * @property {number} total
 * @property {Record<State, number>} tasks
 * @property {boolean} has_batches
 * @property {boolean} lacks_nodes
 * @property {string | null} held
 * @property {{node: string, reason: string}[]} left_out
 * @property {string} submitted
 * @property {string | null} ended
 */

/**
 * @typedef {object} Result
 * @property {number} task
 * @property {number} attempt
 * @property {string} node
 * @property {number} ended_ms
 * @property {number | null} [peak_memory_bytes]
 * @property {number | null} [cpu_ms]
 * @property {number | null} [staging_ms]
 * @property {string | null} [reused_from]
 * @property {Content | null} [failed_folder]
 * @property {{outcome: Outcome, elapsed_ms: number, stdout: Content, stderr: Content, outputs: Content | null}} report
 */

/**
 * @typedef {object} Step
 * @property {string | null} name
 * @property {number} first_task
 * @property {number} total
 * @property {Record<State, number>} tasks
 * @property {string[]} waits_for
 * @property {Usage | null} usage
 */

/**
 * @typedef {object} Usage
 * @property {number} runs
 * @property {number} peak_memory_bytes
 * @property {number} cpu_ms
 * @property {number} elapsed_ms
 * @property {number} staging_ms
 * @property {number} longest_ms
 * @property {number} asked_cpus
 * @property {number | null} asked_memory_bytes
 */

/**
 * @typedef {object} Spec
 * @property {string | null} name
 * @property {Bytes[]} command
 * @property {boolean} shell
 * @property {{values?: Bytes[], range?: Range}[]} sweep
 * @property {{command: Bytes[], shell: boolean}[]} tasks
 * @property {Bytes[]} inputs
 * @property {Bytes[]} outputs
 * @property {[Bytes, Bytes][]} env
 * @property {number | null} cpus
 * @property {string | null} memory
 * @property {string | null} disk
 * @property {string | null} time
 * @property {number} retries
 * @property {number} priority
 * @property {number | null} max_running
 * @property {number | null} halt_after
 * @property {boolean} network
 * @property {boolean} site_only
 * @property {string[]} require
 * @property {string[]} avoid
 * @property {SpecOptions} [options]
 */

/**
 * @typedef {object} SpecOptions
 * @property {boolean} [bash]
 * @property {boolean} [open]
 * @property {boolean} [keep_failed]
 * @property {Bytes[]} [writable_inputs]
 * @property {string} [most_memory]
 * @property {string} [most_disk]
 * @property {string} [most_time]
 * @property {Record<string, number>} [resources]
 * @property {{name: string}} [step]
 * @property {{image?: Bytes, bundles: Bytes[], platform: Platform}} [software]
 */

/** @typedef {{first: number, last: number, step: number, width: number}} Range */
/** @typedef {{arch: string | null, glibc: {major: number, minor: number} | null}} Platform */
/** @typedef {{first_task: number, spec: Spec}} Batch */

/**
 * @typedef {object} Task
 * @property {number} task
 * @property {State} state
 * @property {string | null} step
 * @property {Bytes[]} values
 * @property {Bytes[]} command
 * @property {Result | null} result
 * @property {(Run & {attempt: number}) | null} running
 */

/**
 * @typedef {object} Attempt
 * @property {number} seq
 * @property {number} attempt
 * @property {string} node
 * @property {string} cause
 * @property {number} ended_ms
 * @property {number} elapsed_ms
 * @property {number | null} peak_memory_bytes
 * @property {boolean} has_logs
 */

/** @typedef {{code: string, text: string, remedy: string | null}} Reason */
/** @typedef {{task: number, node: string, node_id: string, started_ms: number}} Run */
/** @typedef {Run & {seq: number, state: State, ended_ms: number}} EndedRun */
/** @typedef {{now_ms: number, ended: EndedRun[], running: Run[], more: boolean}} Timeline */

/**
 * @typedef {object} Transfer
 * @property {string} digest
 * @property {number} size
 * @property {number} received
 * @property {string} to
 * @property {string[]} from
 * @property {Protocol | null} protocol
 * @property {number} bytes_per_second
 */

/**
 * @typedef {object} Member
 * @property {string} id
 * @property {string} name
 * @property {string} site
 * @property {string} site_id
 * @property {number} slots
 * @property {number | null} [running]
 * @property {string | null} [unavailable]
 * @property {string} [address]
 * @property {string | null} [relay]
 * @property {number | null} [performance]
 * @property {number | null} [mobility]
 * @property {number | null} [link]
 * @property {string | null} [version]
 * @property {{last_seen: string, excluded: string | null}} [gone]
 */

/** @typedef {{name: string, value: string | null, quality: number, problem?: string | null}} Observation */

/**
 * @typedef {object} OwnDetails
 * @property {string} version
 * @property {number} pid
 * @property {string | null} excluded
 * @property {number} paused
 * @property {{name: string}[]} relays
 * @property {{bytes: number}} relaying
 * @property {string[]} grids
 * @property {string} listen
 * @property {"reachable" | "behind_nat" | "unknown"} reachability
 * @property {number} running
 * @property {boolean} disk_full
 * @property {{weakness: string | null}} sandbox
 * @property {Observation[]} [context]
 * @property {CacheUsage} cache
 * @property {Record<Protocol, {sent: number, received: number}> & {rejected: number}} transfer
 * @property {{url: string, received: number}[]} fetches
 */

/** @typedef {Member & OwnDetails} NodeStatus */

/**
 * @typedef {object} CacheUsage
 * @property {number} owned_bytes
 * @property {number} copied_bytes
 * @property {number} max_bytes
 * @property {Record<Level, {blobs: number, bytes: number}>} levels
 */

/** @typedef {{job: string | null, job_name: string | null, task: number | null, file: string | null}} FileName */
/** @typedef {BlobRef & FileName & {level: Level, owned: boolean}} CachedBlob */
/** @typedef {{off: string[], too_old: string[]}} Unreached The machines that a change has not reached. */
/** @typedef {{site: string, site_id: string, received: number, supplied: number, owed: number}} LedgerLine */

/**
 * @typedef {object} Guest
 * @property {number} id
 * @property {"running" | "paused" | "leaving" | "ended"} state
 * @property {string} site
 * @property {string} site_id
 * @property {string} command
 * @property {number} elapsed_ms
 * @property {number} memory_bytes
 * @property {number} cores
 * @property {string | null} ended
 * @property {string | null} outcome
 */

/**
 * @typedef {object} TreeRow
 * @property {string} id
 * @property {"master" | "agent" | "worker"} role
 * @property {string} node
 * @property {string} node_id
 * @property {string | null} parent
 * @property {number} slots
 * @property {number} free
 * @property {number} guests
 * @property {boolean} stable
 */

/**
 * @typedef {object} RentedNode
 * @property {string} name
 * @property {"planned" | "starting" | "ready" | "draining" | "stopping"} state
 * @property {string | null} queue_reason
 * @property {number} running
 * @property {string} requested
 * @property {number} cost
 */

/**
 * @typedef {object} Pool
 * @property {string} name
 * @property {string} provider
 * @property {number} min
 * @property {number} max
 * @property {string} release
 * @property {number} cost
 * @property {number | null} budget
 * @property {number | null} delay_ms
 * @property {string | null} verdict
 * @property {{text: string, retry_in_ms: number}[]} problems
 * @property {RentedNode[]} nodes
 * @property {{time: string, action: string, nodes: string[], reason: string}[]} decisions
 */

export {};
