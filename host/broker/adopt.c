#include "host/broker/adopt.h"

#include "host/broker/boundary.h"
#include "host/broker/dial.h"
#include "host/keeper/strays.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>

#define PATIENCE_S 300 /* a keeper first finishes a save that it was left with */

static bool is_id(const char *text) {
    return text && strlen(text) == SANDBOX_ID_LEN && is_plain_name(text);
}

/* Fails with ENOENT if no keeper is there. */
static int dial_keeper(const struct paths *paths, const char *id, struct error *err) {
    char path[PATH_MAX];
    if (!is_id(id)) return error_set(err, EINVAL, "\"%.100s\" is not a sandbox's id", OR_DEFAULT(id, ""));
    int fd = text_format(path, sizeof path, "%s/%s/" KEEPER_SOCKET, paths->sandboxes, id) < 0
                 ? -1
                 : dial_socket(path);
    if (fd >= 0) return fd;
    if (errno != ENOENT && errno != ENOTDIR && errno != ECONNREFUSED)
        return error_errno(err, "reach the keeper of %s", id);
    error_format(err, ENOENT, "no sandbox %s is running in %s", id, paths->home);
    return error_remedy(err, "it may have ended, or be paused; see kiln_snapshot_list");
}

/* ---- Listing ---- */

/* Returns 1 if the sandbox runs with no broker. A keeper that is ending never answers, and hangs up only once
 * its folder has gone. */
static int is_free(const struct paths *paths, const char *id, struct error *err) {
    AUTO_CLOSE int fd = dial_keeper(paths, id, err);
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct control report;
    if (fd < 0) return err->code == ENOENT ? 0 : -1;
    fcntl(fd, F_SETFL, 0);
    if (control_send(fd, &(struct control){CONTROL_KNOCK, .knock = {.version = CONTROL_VERSION}}) == 0 &&
        control_await(fd, PATIENCE_S, &in, &reader, &report) == 0)
        return report.type == CONTROL_ANSWER && !report.answer.is_taken;
    if (errno == ECONNRESET || errno == EPIPE) return 0;
    error_format_errno(err, "hear from the keeper of %s", id);
    return error_remedy(err, "see whether its kiln-keeper process has been stopped");
}

static int is_named_like_a_sandbox(const struct dirent *entry) {
    return is_id(entry->d_name);
}

int kiln_sandbox_list_detached(kiln_broker *broker, void (*on_id)(const char *id, void *data), void *data,
                               kiln_error *err) {
    const struct paths *paths = &broker->paths;
    struct error fault;
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(paths->sandboxes, &entries, is_named_like_a_sandbox, alphasort);
    int status =
        count < 0 && errno != ENOENT ? error_errno(&fault, "look for sandboxes in %s", paths->sandboxes) : 0;
    for (int i = 0; i < count; i++) {
        if (status >= 0) status = is_free(paths, entries[i]->d_name, &fault);
        if (status <= 0) free(TAKE(entries[i]));
    }
    /* Only now, as keepers that were ending have let go of what they had. */
    strays_remove(&(struct plan){.sandboxes = paths->sandboxes,
                                 .snapshots = paths->snapshots,
                                 .templates = paths->templates,
                                 .cgroup = paths->cgroup});
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        if (entry && on_id && status >= 0) on_id(entry->d_name, data);
    }
    return status < 0 ? error_export(&fault, err) : 0;
}

/* ---- Adopting ---- */

int adopt_check_answer(const kiln_sandbox *sandbox, const struct answer *answer, struct error *err) {
    if (answer->version > CONTROL_VERSION) {
        error_format(err, ENOTSUP,
                     "the sandbox %s is kept in version %" PRIu64
                     " of the keeper's protocol, and libkiln " KILN_VERSION " has version %d",
                     sandbox->id, answer->version, CONTROL_VERSION);
        return error_remedy(err, "adopt it with the later kiln that left it");
    }
    if (!answer->is_taken) return 0;
    error_format(err, EBUSY, "another broker has the sandbox %s", sandbox->id);
    return error_remedy(err, "close it there first");
}

struct request {
    const char *id;
    const struct kiln_sandbox_options *options;
};

static int start(kiln_sandbox *sandbox, const void *data, struct error *err) {
    const struct request *request = data;
    struct kiln_sandbox_options options;
    if (options_copy(&options, sizeof options, request->options, err) < 0) return -1;
    if (options.flags & ~(uint64_t)KILN_SANDBOX_DETACHED)
        return error_set(err, EINVAL, "an adoption takes no flag but KILN_SANDBOX_DETACHED");
    options.flags = KILN_SANDBOX_DETACHED;
    AUTO_CLOSE int fd = dial_keeper(&sandbox->broker->paths, request->id, err);
    if (fd < 0) return -1;
    memcpy(sandbox->id, request->id, SANDBOX_ID_LEN);
    sandbox->origin = "adopted";
    sandbox->backend_name = "";
    if (sandbox_configure(sandbox, &options, err) < 0 || kept_init(sandbox, err) < 0) return -1;
    return kept_adopt(sandbox, take_fd(&fd), err);
}

int kiln_sandbox_adopt(kiln_broker *broker, const char *id, const struct kiln_sandbox_options *options,
                       kiln_sandbox **sandbox, kiln_error *err) {
    return sandbox_new(broker, start, &(struct request){id, options}, sandbox, err);
}
