/* `kiln cp`: copies files and folders into a sandbox, or out of one. */
#include "host/cli/copy_spec.h"
#include "host/cli/interrupt.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/guest_path.h"
#include "host/cli/remote/haul.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/cli/terminal.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <sys/stat.h>

#define GET_LIMIT_IN_DISKS 4 /* as for kiln_file_get */

/* An operand. */
struct side {
    const char *sandbox; /* NULL for this machine */
    const char *path;
    bool is_folder;
    uint64_t bytes; /* of a file in a sandbox */
};

/* All is planned before anything moves, so that a mistake leaves nothing half done. */
struct plan {
    const struct settings *settings;
    struct side destination;
    struct haul *hauls;
    size_t count;
    struct progress progress;
    bool is_unmeasured;
};

static void plan_free(struct plan *plan) {
    for (size_t i = 0; i < plan->count; i++) planned_copy_free(&plan->hauls[i].copy);
    free(plan->hauls);
}

/* Cuts an ID:PATH in two. */
static int read_side(char *operand, struct side *side, struct error *err) {
    if (!operand[0]) return error_set(err, EINVAL, "an empty argument is not a path");
    if (strcmp(operand, "-") == 0) {
        error_format(err, EINVAL, "cp takes no streams");
        return error_remedy(err, "use `kiln exec ID cat PATH` or `kiln exec ID tee PATH`, or write ./-");
    }
    size_t len = strspn(operand, "abcdefghijklmnopqrstuvwxyz0123456789");
    *side = (struct side){.path = operand};
    if (len == 0 || operand[len] != ':') return 0;
    operand[len] = '\0';
    *side = (struct side){.sandbox = operand, .path = operand[len + 1] ? operand + len + 1 : "~"};
    return 0;
}

static struct guest_path place_of(const struct plan *plan, struct side side) {
    return (struct guest_path){side.sandbox, plan->settings->job.user, side.path};
}

static int examine(const struct plan *plan, struct side *side, struct error *err) {
    struct stat here = {0};
    struct guest_file there = {0};
    if (side->sandbox && guest_path_examine(place_of(plan, *side), &there, err) < 0) return -1;
    if (!side->sandbox && stat(side->path, &here) < 0) return error_errno(err, "read %s", side->path);
    side->is_folder = there.is_folder || S_ISDIR(here.st_mode);
    side->bytes = there.bytes;
    return 0;
}

static int examine_source(const struct plan *plan, struct side *source, struct error *err) {
    if (!source->sandbox == !plan->destination.sandbox) {
        error_format(err, EINVAL, "%s of the two paths is in a sandbox",
                     source->sandbox ? "each" : "neither");
        return error_remedy(err, "write one as ID:PATH; a path here with a colon in it can start with ./");
    }
    if (examine(plan, source, err) < 0) return -1;
    if (!source->is_folder || plan->settings->remote.recursive) return 0;
    error_format(err, EISDIR, "%s is a folder", source->path);
    return error_remedy(err, "add -r to copy it");
}

/* A slash at the end can only mean a folder, which is then made. Of a single folder, that is the copy. */
static int examine_destination(struct plan *plan, struct side first, bool takes_several, struct error *err) {
    struct side *destination = &plan->destination;
    if (examine(plan, destination, err) < 0 && err->code != ENOENT) return -1;
    bool has_slash = destination->path[strlen(destination->path) - 1] == '/';
    destination->is_folder |= has_slash && (takes_several || !first.is_folder);
    if (destination->is_folder || !takes_several) return 0;
    error_format(err, ENOTDIR, "%s is not a folder, which several sources need", destination->path);
    return error_remedy(err, "end it with / to make one");
}

static int make_spec(struct copy_spec *spec, struct side source, struct side destination, struct error *err) {
    size_t len = strlen(destination.path);
    while (len > 1 && destination.path[len - 1] == '/') len--;
    spec->source = strdup(source.path);
    spec->destination = destination.is_folder ? copy_spec_inside(destination.path, source.path)
                                              : strndup(destination.path, len);
    return spec->source && spec->destination ? 0 : error_no_memory(err);
}

/* A symlink that the user did not name may have come from the guest, with an earlier copy. */
static int check_unlinked(const char *path, struct error *err) {
    struct stat found;
    if (lstat(path, &found) < 0 || !S_ISLNK(found.st_mode)) return 0;
    error_format(err, EEXIST, "%s is a symlink, which the copy would go through", path);
    return error_remedy(err, "remove it, or name another destination");
}

static int size_up_get(struct plan *plan, struct haul *haul, struct side source, struct error *err) {
    json_auto_t *sandbox = NULL;
    if (ask_for_sandbox(source.sandbox, &sandbox, err) < 0) return -1;
    haul->max_bytes = GET_LIMIT_IN_DISKS * count_at(sandbox, "disk_bytes");
    haul->copy.bytes = source.bytes;
    if (source.is_folder && plan->progress.is_shown && !plan->is_unmeasured)
        plan->is_unmeasured = guest_path_measure(place_of(plan, source), &haul->copy.bytes) < 0;
    return 0;
}

static int add_haul(struct plan *plan, struct side source, struct error *err) {
    struct haul *haul = &plan->hauls[plan->count++];
    *haul = (struct haul){OR_DEFAULT(source.sandbox, plan->destination.sandbox),
                          plan->settings->job.user,
                          {.direction = source.sandbox ? COPY_GET : COPY_PUT},
                          .progress = &plan->progress};
    AUTO(copy_spec_free) struct copy_spec spec = {0};
    if (make_spec(&spec, source, plan->destination, err) < 0 ||
        (source.sandbox && check_unlinked(spec.destination, err) < 0) ||
        planned_copy_make(&haul->copy, &spec, err) < 0 ||
        (source.sandbox && size_up_get(plan, haul, source, err) < 0))
        return -1;
    plan->progress.total_bytes = plan->is_unmeasured ? 0 : plan->progress.total_bytes + haul->copy.bytes;
    return 0;
}

static int plan_make(struct plan *plan, char **operands, struct error *err) {
    size_t sources = text_count((const char *const *)operands) - 1;
    plan->hauls = calloc(sources, sizeof *plan->hauls);
    if (!plan->hauls) return error_no_memory(err);
    if (read_side(operands[sources], &plan->destination, err) < 0) return -1;
    for (size_t i = 0; i < sources; i++) {
        struct side source;
        if (read_side(operands[i], &source, err) < 0 || examine_source(plan, &source, err) < 0 ||
            (i == 0 && examine_destination(plan, source, sources > 1, err) < 0) ||
            add_haul(plan, source, err) < 0)
            return -1;
    }
    return 0;
}

static int carry_out(struct plan *plan, struct error *err) {
    for (const struct haul *haul = plan->hauls; haul < plan->hauls + plan->count; haul++) {
        bool is_put = haul->copy.direction == COPY_PUT;
        /* Once more, as the one before may have brought a symlink. */
        if (!is_put && check_unlinked(haul->copy.host_path, err) < 0) return -1;
        if ((is_put ? haul_put : haul_get)(haul, err) < 0) return -1;
        plan->progress.earlier_bytes = plan->progress.bytes;
    }
    return 0;
}

static int run_cp(struct settings *settings, char **operands) {
    AUTO(plan_free) struct plan plan = {.settings = settings};
    plan.progress.is_shown = !settings->quiet && terminal_can_redraw(STDERR_FILENO);
    struct error err;
    if (plan_make(&plan, operands, &err) < 0) return say_failure(&err);

    interrupt_catch(NULL, NULL, 0);
    int result = carry_out(&plan, &err);
    progress_end(&plan.progress, result == 0);
    if (result == 0) return 0;
    return interrupt_received() ? STATUS_SIGNALED + interrupt_received() : say_failure(&err);
}

const struct command command_cp = {
    .path = "kiln cp",
    .synonyms = SYNONYMS("copy", "put", "get"),
    .operands = "SOURCE... DESTINATION",
    .summary = "Copy files and folders into a sandbox, or out of one",
    .details = "One side is written ID:PATH, where a relative path starts at the user's home.\n"
               "As with cp, a destination that is a folder is copied into. Modes, times and\n"
               "symlinks are kept.\n"
               "\n"
               "Example:\n"
               "  kiln cp -r project $id:\n"
               "  kiln cp $id:project/out.csv .\n",
    .options = OPTIONS(GROUP("The copy",
                             {"recursive", NULL, "allow a folder", FLAG(remote.recursive), .letter = 'r'},
                             {"user", "USER[:GROUP]",
                              "who does it in the sandbox (default: the image's user)", TEXT(job.user)}),
                       &settings_help, &settings_quiet),
    .least_operands = 2,
    .most_operands = ANY_OPERANDS,
    .run = run_cp,
};
