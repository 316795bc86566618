// The parts of the server's replies that several pages read. docs/openapi.json has them in full.

/**
 * @typedef {object} Sandbox
 * @property {string} id
 * @property {string | null} node
 * @property {string} template
 * @property {string} state
 * @property {string} started
 * @property {string | null} ends
 * @property {number} cpus
 * @property {number} memory_bytes
 * @property {number} disk_bytes
 * @property {Record<string, string> | null} metadata
 * @property {boolean} auto_pause
 * @property {boolean} auto_resume
 * @property {boolean} private_ports
 * @property {string | null} origin
 * @property {{reason: string, message: string} | null} end
 */

/** @typedef {{sandboxes: number, cpus: number, memory_bytes: number, disk_bytes: number}} Room */
/**
 * @typedef {object} Status
 * @property {string} version
 * @property {number} queued
 * @property {Room} capacity
 * @property {Room} used
 * @property {{name: string}[]} templates
 */
/** @typedef {{reason: string, exit_code?: number, error?: string | null, remedy?: string | null}} Result */

export {};
