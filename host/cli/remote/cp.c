/* `kiln cp`: copies a file or a folder into a sandbox, or out of one. */
#include "host/cli/copy_spec.h"
#include "host/cli/interrupt.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/guest_path.h"
#include "host/cli/remote/haul.h"
#include "host/cli/remote/member.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/cli/terminal.h"
#include "protocol/base/cleanup.h"
#include <sys/stat.h>

#define GET_LIMIT_IN_DISKS 4 /* as for kiln_file_get */

/* One side of the copy. */
struct side {
    const char *path;
    bool is_folder;
};

/* Cuts the id off an ID:PATH, and returns it. Returns NULL for a path on this machine. */
static const char *take_sandbox(char *operand, struct side *side) {
    size_t len = strspn(operand, "abcdefghijklmnopqrstuvwxyz0123456789");
    side->path = operand;
    if (len == 0 || operand[len] != ':') return NULL;
    operand[len] = '\0';
    side->path = operand[len + 1] ? operand + len + 1 : "~";
    return operand;
}

static int examine_here(struct side *side, bool must_exist, struct error *err) {
    struct stat found;
    if (stat(side->path, &found) < 0) return must_exist ? error_errno(err, "read %s", side->path) : 0;
    side->is_folder = S_ISDIR(found.st_mode);
    return 0;
}

static int check_recursion(const struct settings *settings, struct side source, struct error *err) {
    if (!source.is_folder || settings->remote.recursive) return 0;
    error_format(err, EISDIR, "%s is a folder", source.path);
    return error_remedy(err, "add -r to copy it");
}

/* A slash at the end of a file's destination can only mean a folder, which is then made. */
static int place(struct copy_spec *spec, struct side source, struct side destination, struct error *err) {
    size_t len = strlen(destination.path);
    while (len > 1 && destination.path[len - 1] == '/') len--;
    bool goes_inside = destination.is_folder || (!source.is_folder && destination.path[len]);
    spec->source = strdup(source.path);
    spec->destination =
        goes_inside ? copy_spec_inside(destination.path, source.path) : strndup(destination.path, len);
    return spec->source && spec->destination ? 0 : error_no_memory(err);
}

static int plan_put(const struct settings *settings, struct haul *haul, struct side source,
                    struct side destination, struct error *err) {
    if (examine_here(&source, true, err) < 0 || check_recursion(settings, source, err) < 0) return -1;
    struct guest_file there = {0};
    if (guest_path_examine((struct guest_path){haul->sandbox, haul->user, destination.path}, &there, err) <
            0 &&
        err->code != ENOENT)
        return -1;
    destination.is_folder = there.is_folder;

    AUTO(copy_spec_free) struct copy_spec spec = {0};
    if (place(&spec, source, destination, err) < 0 || planned_copy_make(&haul->copy, &spec, err) < 0)
        return -1;
    haul->progress.total_bytes = haul->copy.bytes;
    return 0;
}

/* A symlink that the user did not name may have come from the guest, with an earlier copy. */
static int check_unlinked(const char *path, struct error *err) {
    struct stat found;
    if (lstat(path, &found) < 0 || !S_ISLNK(found.st_mode)) return 0;
    error_format(err, EEXIST, "%s is a symlink, which the copy would go through", path);
    return error_remedy(err, "remove it, or name another destination");
}

static int plan_get(const struct settings *settings, struct haul *haul, struct side source,
                    struct side destination, struct error *err) {
    const struct guest_path where = {haul->sandbox, haul->user, source.path};
    struct guest_file there;
    json_auto_t *sandbox = NULL;
    if (ask_for_sandbox(haul->sandbox, &sandbox, err) < 0 || guest_path_examine(where, &there, err) < 0)
        return -1;
    source.is_folder = there.is_folder;

    AUTO(copy_spec_free) struct copy_spec spec = {0};
    if (check_recursion(settings, source, err) < 0 || examine_here(&destination, false, err) < 0 ||
        place(&spec, source, destination, err) < 0 || check_unlinked(spec.destination, err) < 0 ||
        planned_copy_make(&haul->copy, &spec, err) < 0)
        return -1;
    haul->max_bytes = GET_LIMIT_IN_DISKS * member_count(sandbox, "disk_bytes");
    if (haul->progress.is_shown)
        haul->progress.total_bytes = there.is_folder ? guest_path_measure(where) : there.bytes;
    return 0;
}

static int plan(const struct settings *settings, char **operands, struct haul *haul, struct error *err) {
    if (!operands[0][0] || !operands[1][0]) return error_set(err, EINVAL, "an empty argument is not a path");
    struct side source = {0}, destination = {0};
    const char *from = take_sandbox(operands[0], &source), *to = take_sandbox(operands[1], &destination);
    if (!from == !to) {
        error_format(err, EINVAL, "%s of the two paths is in a sandbox", from ? "each" : "neither");
        return error_remedy(err, "write one as ID:PATH; a path here with a colon in it can start with ./");
    }
    haul->sandbox = OR_DEFAULT(from, to);
    haul->copy.direction = to ? COPY_PUT : COPY_GET;
    return (to ? plan_put : plan_get)(settings, haul, source, destination, err);
}

static void haul_free(struct haul *haul) {
    planned_copy_free(&haul->copy);
}

static int run_cp(struct settings *settings, char **operands) {
    AUTO(haul_free) struct haul haul = {.user = settings->job.user};
    haul.progress.is_shown = !settings->quiet && terminal_can_redraw(STDERR_FILENO);
    struct error err;
    if (plan(settings, operands, &haul, &err) < 0) return say_failure(&err);

    interrupt_catch(NULL, NULL, 0);
    int result = (haul.copy.direction == COPY_PUT ? haul_put : haul_get)(&haul, &err);
    progress_end(&haul.progress, result == 0);
    if (result == 0) return 0;
    return interrupt_received() ? STATUS_SIGNALED + interrupt_received() : say_failure(&err);
}

const struct command command_cp = {
    .path = "kiln cp",
    .operands = "SOURCE DESTINATION",
    .summary = "Copy a file or a folder into a sandbox, or out of one",
    .details = "One of the two is ID:PATH, where a relative path starts at the user's home. As\n"
               "with cp, a destination that is a folder is copied into. Modes, times and\n"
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
    .most_operands = 2,
    .run = run_cp,
};
