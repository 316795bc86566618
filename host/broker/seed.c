#include "host/broker/seed.h"

#include "host/broker/boundary.h"
#include "host/broker/sandbox.h"
#include "host/disk/folder.h"
#include "protocol/base/cleanup.h"

#define MAX_COPIES 256

struct seed {
    kiln_broker *broker;
    char name[SANDBOX_ID_LEN + sizeof ".seed"];
    struct folder folder; /* held, or it would be a stray */
    struct list waiting;
    size_t holders, starting;
    uv_work_t removal;
};

static void remove_folder(uv_work_t *removal) {
    folder_remove(&CONTAINER_OF(removal, struct seed, removal)->folder);
}

static void on_removed(uv_work_t *removal, int status) {
    (void)status;
    free(CONTAINER_OF(removal, struct seed, removal));
}

static void release(struct seed *seed) {
    if (--seed->holders == 0) uv_queue_work(seed->broker->loop, &seed->removal, remove_folder, on_removed);
}

static kiln_sandbox *next_copy(struct seed *seed) {
    struct list *node = list_pop(&seed->waiting);
    seed->starting += node != NULL;
    return node ? CONTAINER_OF(node, kiln_sandbox, kept.waiting) : NULL;
}

/* More at once would all be ready only when the last is. */
static void start_copies(struct seed *seed) {
    struct error err;
    for (kiln_sandbox *copy; seed->starting <= uv_available_parallelism() && (copy = next_copy(seed));)
        if (kept_launch_from(copy, seed->broker->paths.sandboxes, seed->name, 0, &err) < 0)
            sandbox_lose(copy, &err);
}

void seed_ripen(struct seed *seed, const struct error *failure) {
    struct error err;
    if (!failure && folder_open(&seed->folder, seed->broker->paths.sandboxes, seed->name) < 0) {
        error_format_errno(&err, "open what was saved for the fork");
        failure = &err;
    }
    for (kiln_sandbox *copy; failure && (copy = next_copy(seed));) sandbox_lose(copy, failure);
    start_copies(seed);
    release(seed);
}

void seed_leave(kiln_sandbox *copy) {
    struct seed *seed = TAKE(copy->kept.seed);
    if (!seed) return;
    if (!list_is_linked(&copy->kept.waiting)) seed->starting--;
    list_remove(&copy->kept.waiting);
    if (seed->folder.fd >= 0 && !seed->broker->is_closing) start_copies(seed);
    release(seed);
}

struct order {
    const kiln_sandbox *source;
    struct kiln_sandbox_options options;
    struct seed *seed;
};

static int prepare_copy(kiln_sandbox *copy, const void *data, struct error *err) {
    const struct order *order = data;
    const kiln_sandbox *source = order->source;
    if (sandbox_configure(copy, &order->options, err) < 0 ||
        image_from_settings(&copy->image, source->image.manifest, err) < 0 || kept_init(copy, err) < 0)
        return -1;
    kept_set_make(copy, &source->kept.make);
    copy->origin = "fork";
    copy->kept.is_forked = true;
    copy->last_job_id = source->last_job_id;
    copy->kept.seed = order->seed;
    order->seed->holders++;
    list_append(&order->seed->waiting, &copy->kept.waiting);
    return 0;
}

static int check_order(struct order *order, const struct kiln_sandbox_options *given, size_t count,
                       struct error *err) {
    struct kiln_sandbox_options *options = &order->options;
    if (options_copy(options, sizeof *options, given, err) < 0 || saving_check(order->source, err) < 0 ||
        check_range("a number of copies", count, 1, MAX_COPIES, "", err) < 0)
        return -1;
    if (options->image || options->backend || options->cpus || options->memory_bytes || options->disk_bytes ||
        options->disk_bytes_per_s || options->disk_ops_per_s || options->rootfs || options->kernel ||
        options->initrd || options->kernel_args || options->snapshot || options->bridge || options->images ||
        options->mounts || options->devices || options->flags & ~(uint64_t)KILN_SANDBOX_DETACHED)
        return error_set(err, EINVAL,
                         "copies are made as their source is: give them only times and callbacks");
    if (mounting_written(order->source)) {
        error_format(err, EBUSY, "the sandbox writes the volume %s, and its copies would be further writers",
                     mounting_written(order->source));
        return error_remedy(err, "fork a sandbox that mounts it read-only");
    }
    /* For a boot from its disk, should a copy be paused. */
    options->kernel = order->source->options.kernel;
    options->initrd = order->source->options.initrd;
    options->kernel_args = order->source->options.kernel_args;
    return 0;
}

/* The caller has not been told of these copies, and must not hear of their end. */
static void call_off(struct seed *seed) {
    LIST_EACH (kiln_sandbox, copy, &seed->waiting, kept.waiting) copy->options.on_end = NULL;
    seed_ripen(seed, &(struct error){ECANCELED, "the fork was called off", ""});
}

static int sow(kiln_sandbox *source, struct order *order, size_t count, kiln_sandbox **copies,
               kiln_error *err) {
    struct seed *seed = order->seed;
    for (size_t i = 0; i < count; i++)
        if (sandbox_new(source->broker, prepare_copy, order, copies ? &copies[i] : NULL, err) < 0) return -1;
    struct error fault;
    snprintf(seed->name, sizeof seed->name, "%s.seed",
             CONTAINER_OF(seed->waiting.next, kiln_sandbox, kept.waiting)->id);
    return saving_begin(source, FOR_FORK, seed->name, &fault) < 0 ? error_export(&fault, err) : 0;
}

int kiln_sandbox_fork(kiln_sandbox *sandbox, const struct kiln_sandbox_options *options, size_t count,
                      kiln_sandbox **copies, kiln_error *err) {
    struct order order = {.source = sandbox};
    struct error fault;
    if (check_order(&order, options, count, &fault) < 0) return error_export(&fault, err);
    struct seed *seed = order.seed = malloc(sizeof *seed);
    if (!seed) return error_export(&NO_MEMORY, err);
    *seed = (struct seed){.broker = sandbox->broker, .folder = NO_FOLDER, .holders = 1};
    list_init(&seed->waiting);
    if (sow(sandbox, &order, count, copies, err) < 0) {
        call_off(seed);
        return -1;
    }
    sandbox->saving.seed = seed;
    return 0;
}
