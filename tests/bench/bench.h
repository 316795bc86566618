/* What the measuring program's parts share. It prints raw samples, and tests/bench/run judges them. Anything
 * that goes wrong ends it, as no figure is better than a wrong one. */
#pragma once

#include "protocol/base/macros.h"
#include <kiln.h>
#include <limits.h>
#include <uv.h>

extern kiln_broker *broker;

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

_Noreturn PRINTF_LIKE(1) void die(const char *format, ...);
/* Makes a kiln call, adding its last argument. */
#define MUST(call, ...)                                                       \
    do {                                                                      \
        kiln_error err_;                                                      \
        if (call(__VA_ARGS__, &err_) < 0) die("%s: %s", #call, err_.message); \
    } while (0)

double now_ms(void);
void sample(const char *series, double value);
/* A file beside this program. The result lasts until the next call. */
const char *built(const char *name);

/* These run the loop. */
void await(const bool *flag);
void idle_for(uint64_t ms);

/* A sandbox, and what has become of it. */
struct box {
    kiln_sandbox *sandbox;
    bool is_ready, is_closing, has_ended;
};

extern const char *box_image; /* of all sandboxes and pools; NULL for the default */

struct kiln_sandbox_options box_options(struct box *box);
void box_create(struct box *box, uint64_t flags);
void box_attach(struct box *box, const char *socket);
/* Waits until it is ready, and checks how it started. */
void box_await(struct box *box, const char *origin);
void make_template(void);
void box_close(struct box *box);
/* The Unix socket of its vsock device. The result lasts until the next call. */
const char *box_socket(const struct box *box);

extern bool pool_is_full;
kiln_pool *pool_open(void);

/* A kiln_done_cb for a job that must succeed; `data` points to a flag. */
void on_success(kiln_job *job, const struct kiln_result *result, void *data);
/* These wait for the job's end. */
void box_run(struct box *box, const char *const *argv);
void box_put(struct box *box, const char *host_path, const char *guest_path);
/* The cell must have that value. */
void box_run_cell(struct box *box, const char *code, const char *value);
/* Leaves a server running, as root, that outlives its job and any link. */
void box_serve(struct box *box, const char *command);

/* The rows. */
void measure_pool(void), measure_restore(void), measure_true(void), measure_transfers(void),
    measure_echo(void);
void measure_memory(void), measure_crowd(void), measure_snapshots(void), measure_first_output(void),
    measure_cells(void), measure_egress(void), measure_lives(void), measure_clones(void);
