/* A sandbox's set of contexts, and the public calls on them. */
#include "host/broker/cells/context.h"

#include "host/broker/boundary.h"
#include "host/broker/cells/cells.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <sys/random.h>

#define MAX_CONTEXTS 128

static void context_free(struct context *context) {
    list_remove(&context->in_sandbox);
    alarm_close(&context->alarm);
    free(context->workdir);
    free(context->user);
    free(context->loss);
    free(context);
}

static bool copy_text(char **copy, const char *text) {
    return !text || !text[0] || (*copy = strdup(text));
}

static struct context *context_new(kiln_sandbox *sandbox, const char *id, const struct language *language,
                                   struct error *err) {
    struct context *context = malloc(sizeof *context);
    if (context) {
        *context = (struct context){.sandbox = sandbox, .language = language};
        snprintf(context->id, sizeof context->id, "%s", id);
        list_init(&context->waiting);
        list_append(&sandbox->contexts, &context->in_sandbox);
        if ((context->alarm = alarm_open(sandbox->broker->loop, context_on_alarm, context))) return context;
        context_free(context);
    }
    *err = NO_MEMORY;
    return NULL;
}

static bool is_default(const struct context *context) {
    return strcmp(context->id, context->language->name) == 0;
}

static struct context *with_id(const kiln_sandbox *sandbox, const char *id) {
    LIST_EACH (struct context, context, &sandbox->contexts, in_sandbox)
        if (!context->is_removed && strcmp(context->id, id) == 0) return context;
    return NULL;
}

/* A default context is made when it is first named. */
struct context *context_find(kiln_sandbox *sandbox, const char *id, const char *language, struct error *err) {
    if (sandbox_check_open(sandbox, err) < 0) return NULL;
    if (id && language) {
        error_format(err, EINVAL, "give a context or a language, not both");
        return NULL;
    }
    const struct language *named = language_find(OR_DEFAULT(id, language), err);
    struct context *found = id || named ? with_id(sandbox, named ? named->name : id) : NULL;
    if (found || named) return OR_DEFAULT(found, context_new(sandbox, named->name, named, err));
    if (!id) return NULL;
    error_format(err, ENOENT, "the sandbox has no context \"%.64s\"", id);
    error_format_remedy(err, "create one, or leave it out to use the default");
    return NULL;
}

/* ---- For the rest of the broker ---- */

void cells_reserve_ids(kiln_sandbox *sandbox) {
    if (json_object_size(sandbox->image.warm_cells))
        sandbox->last_job_id = MAX(sandbox->last_job_id, 2 * LANGUAGE_COUNT - 1);
}

static int inherit(kiln_sandbox *sandbox, kiln_job *job, struct error *err) {
    const char *id, *name, *workdir = NULL, *user = NULL, *loss = NULL;
    json_auto_t *label = json_loads(kiln_job_label(job), 0, NULL);
    if (json_unpack(label, "{ss ss s?s s?s s?s}", "id", &id, "language", &name, "workdir", &workdir, "user",
                    &user, "loss", &loss) < 0)
        return error_no_memory(err);
    const struct language *language = language_find(name, err);
    struct context *context =
        language ? OR_DEFAULT(with_id(sandbox, id), context_new(sandbox, id, language, err)) : NULL;
    if (!context || context->runner) return -1;
    free(TAKE(context->workdir));
    free(TAKE(context->user));
    free(TAKE(context->loss));
    if (!copy_text(&context->workdir, workdir) || !copy_text(&context->user, user) ||
        !copy_text(&context->loss, loss))
        return error_no_memory(err);
    return runner_adopt(context, job, err);
}

void cells_inherit(kiln_sandbox *sandbox) {
    LIST_EACH (kiln_job, job, &sandbox->jobs, in_sandbox)
        if (job->is_runner && job->is_unclaimed && inherit(sandbox, job, &(struct error){0}) < 0)
            kiln_job_cancel(job);
    LIST_EACH (struct context, context, &sandbox->contexts, in_sandbox) context_wake(context);
}

void cells_serve(kiln_sandbox *sandbox) {
    LIST_EACH (struct context, context, &sandbox->contexts, in_sandbox)
        if (!context_serve(context)) context_free(context);
}

void cells_free(kiln_sandbox *sandbox) {
    LIST_EACH (struct context, context, &sandbox->contexts, in_sandbox) context_free(context);
}

/* ---- Public calls ---- */

static struct kiln_context describe(const struct context *context) {
    return (struct kiln_context){context->id, context->language->name, OR_DEFAULT(context->workdir, "")};
}

static void remove_context(struct context *context) {
    context_clear(context);
    context->is_removed = !is_default(context);
}

struct start_order {
    kiln_context_cb on_done;
    void *data;
    bool is_creation;
};

static void on_started(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    AUTO_FREE struct start_order *order = data;
    struct context *context = cell->context;
    if (result->error && order->is_creation && result->reason != KILN_CANCELLED) remove_context(context);
    AUTO_FREE char *workdir = strdup(describe(context).workdir); /* which the callback may change */
    struct kiln_context described = {context->id, context->language->name, OR_DEFAULT(workdir, "")};
    if (order->on_done)
        order->on_done(context->sandbox, result->error ? NULL : &described, result->error, order->data);
}

static int await_start(struct context *context, struct start_order order, struct error *err) {
    struct start_order *kept = malloc(sizeof *kept);
    if (!kept) return error_no_memory(err);
    *kept = order;
    if (cell_new(context, &(struct kiln_cell_options){.on_done = on_started, .data = kept}, err)) return 0;
    free(kept);
    return -1;
}

static int check_room(const kiln_sandbox *sandbox, struct error *err) {
    size_t count = LANGUAGE_COUNT;
    LIST_EACH (struct context, context, &sandbox->contexts, in_sandbox)
        count += !context->is_removed && !is_default(context);
    if (count < MAX_CONTEXTS) return 0;
    error_format(err, EAGAIN, "the sandbox has its limit of %d contexts", MAX_CONTEXTS);
    return error_remedy(err, "remove some, or use another sandbox");
}

/* These go into the runner's label, which is JSON. */
static int check_text(const char *what, const char *text, struct error *err) {
    json_auto_t *value = json_string(OR_DEFAULT(text, ""));
    if (!value) return error_set(err, EINVAL, "a context's %s must be UTF-8", what);
    return json_string_length(value) < PATH_MAX ? 0
                                                : error_set(err, ENAMETOOLONG, "the %s is too long", what);
}

static int create(kiln_sandbox *sandbox, const struct kiln_context_options *given, struct error *err) {
    struct kiln_context_options options;
    uint64_t random[2];
    char id[CONTEXT_ID_BYTES + 1];
    if (options_copy(&options, sizeof options, given, err) < 0 || sandbox_check_open(sandbox, err) < 0 ||
        check_room(sandbox, err) < 0 || check_text("working directory", options.workdir, err) < 0 ||
        check_text("user", options.user, err) < 0)
        return -1;
    if (getrandom(random, sizeof random, 0) < 0) return error_errno(err, "draw random bytes");
    snprintf(id, sizeof id, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    const struct language *language = language_find(options.language, err);
    struct context *context = language ? context_new(sandbox, id, language, err) : NULL;
    if (!context) return -1;
    if (!copy_text(&context->workdir, options.workdir) || !copy_text(&context->user, options.user))
        *err = NO_MEMORY;
    else if (await_start(context, (struct start_order){options.on_done, options.data, true}, err) == 0)
        return 0;
    remove_context(context);
    return -1;
}

int kiln_context_create(kiln_sandbox *sandbox, const struct kiln_context_options *options, kiln_error *err) {
    struct error fault;
    return create(sandbox, options, &fault) < 0 ? error_export(&fault, err) : 0;
}

void kiln_context_list(const kiln_sandbox *sandbox,
                       void (*on_context)(const struct kiln_context *context, void *data), void *data) {
    for (const struct language *language = languages; language < languages + LANGUAGE_COUNT; language++) {
        const struct context *made = with_id(sandbox, language->name);
        struct kiln_context described =
            made ? describe(made) : (struct kiln_context){language->name, language->name, ""};
        on_context(&described, data);
    }
    LIST_EACH (struct context, context, &sandbox->contexts, in_sandbox) {
        struct kiln_context described = describe(context);
        if (!context->is_removed && !is_default(context)) on_context(&described, data);
    }
}

int kiln_context_restart(kiln_sandbox *sandbox, const char *id, kiln_context_cb on_done, void *data,
                         kiln_error *err) {
    struct error fault;
    struct context *context = context_find(sandbox, id, NULL, &fault);
    if (!context) return error_export(&fault, err);
    context_clear(context);
    return await_start(context, (struct start_order){on_done, data, false}, &fault) < 0
               ? error_export(&fault, err)
               : 0;
}

int kiln_context_remove(kiln_sandbox *sandbox, const char *id, kiln_error *err) {
    struct error fault;
    struct context *context = context_find(sandbox, id, NULL, &fault);
    if (!context) return error_export(&fault, err);
    remove_context(context);
    return 0;
}
