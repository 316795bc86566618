/* Runs kiln-build, the program that makes images. It blocks, and reads archives that nobody trusts, so it is
 * a process of its own. It dies with its caller.
 *
 * A task is a JSON object. Its `action` is one of these, with these further members:
 *
 *   build      context (a folder), file (default: its Dockerfile), target, arguments {NAME: VALUE}
 *   template   template (the body that starts an E2B build), uploads (a folder of archives, each named by its
 *              filesHash), base (an image's folder; in place of the body's fromImage and fromTemplate)
 *   import     source (a path, or an image in a registry), target (which of its images)
 *   commit     snapshot
 *   export     path
 *   check      path (an archive; fails if a build would refuse it)
 *   list       its result has `images`
 *   remove
 *   prune      unused_ms (default: all of the cache), spares_local (that cache); its result has `freed_bytes`
 *
 * Any of them may have:
 *
 *   name, shelf                        the image, and its folder's parent (default: the images folder)
 *   cache                              the name of the layer cache (default: "local")
 *   no_cache, pull                     run every step; ask registries again
 *   start, ready                       shell lines, in place of the image's; empty for none
 *   backend, cpus, memory_bytes, disk_bytes   for the steps' VMs, and as the image's default size
 *   timeout_ms                         for each step
 *   login, login_file                  "USER:PASSWORD" for any registry; else Docker's file of logins
 *   plain_http                         registries need no TLS, as those on loopback never do
 *   network                            allow, deny, ceiling {allow, deny}, own_port, resolver, proxy,
 *                                      max_connections, max_bytes, authority: as in kiln.h. Pulls obey its
 *                                      rules if it has a ceiling, or the task a template
 *
 * An event is an object with a `kind`, and a `text` that is safe to print:
 *
 *   step         one begins. It has `step` (0 for the base, and then from 1), `steps`, and perhaps a `line`
 *   cached       it need not run
 *   output       a line of its output
 *   note         kiln's own words
 *   connection   passage, host, address, port, rule, needs_operator, sent_bytes, received_bytes, wall_ms: as
 *                in kiln_connection, whose error is the text
 *
 * The result of a task that makes an image has its `cpus`, `memory_bytes`, `disk_bytes`, `size_bytes`, and
 * `is_new`. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <kiln.h>
#include <uv.h>

struct builder;

/* What they are handed is borrowed. */
struct builder_events {
    void (*on_event)(void *data, json_t *event); /* may be NULL */
    /* Runs exactly once, when the process has gone, and the builder is then freed. After a failure, `result`
     * is NULL or has the `step` that failed. */
    void (*on_done)(void *data, json_t *result, const struct error *failure);
};

/* Borrows the task. The broker gives the folders. `builder` may be NULL. */
int builder_start(uv_loop_t *loop, const kiln_broker *broker, json_t *task,
                  const struct builder_events *events, void *data, struct builder **builder,
                  struct error *err);
/* on_done follows, with ECANCELED unless the task was finished first. */
void builder_cancel(struct builder *builder);
pid_t builder_pid(const struct builder *builder);

/* Returns a task's `network`, or NULL. `authority` may be NULL. */
json_t *builder_describe_network(const struct kiln_network_options *options, const char *authority);
