#include "host/broker/adopt.h"

#include "host/broker/boundary.h"
#include "host/broker/dial.h"
#include "host/keeper/strays.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <inttypes.h>

#define PATIENCE_MS 10000 /* for all keepers together; one first finishes a save that it was left with */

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

/* Returns the socket on which the keeper will answer, or -1. */
static int knock(const struct paths *paths, const char *id, bool *is_listed) {
    struct error err;
    int fd = dial_keeper(paths, id, &err);
    *is_listed = fd >= 0 || err.code != ENOENT;
    /* If this fails the keeper has hung up, which is its answer. */
    if (fd >= 0) control_send(fd, &(struct control){CONTROL_KNOCK, .knock = {.version = CONTROL_VERSION}});
    return fd;
}

/* A keeper that is ending never answers, and hangs up only once its folder has gone. Of one that is silent,
 * only an adoption can tell. */
static bool may_be_free(int fd, uint64_t until_ms) {
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct control report;
    unsigned left_s = (unsigned)howmany(until_ms - MIN(until_ms, monotonic_ms()), 1000);
    if (control_await(fd, left_s, &in, &reader, &report) < 0) return errno != ECONNRESET;
    return report.type == CONTROL_ANSWER && !report.answer.is_taken;
}

static int is_named_like_a_sandbox(const struct dirent *entry) {
    return is_id(entry->d_name);
}

int kiln_sandbox_list_detached(kiln_broker *broker, void (*on_id)(const char *id, void *data), void *data,
                               kiln_error *err) {
    const struct paths *paths = &broker->paths;
    struct error fault = NO_MEMORY;
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(paths->sandboxes, &entries, is_named_like_a_sandbox, alphasort);
    if (count < 0 && errno != ENOENT) {
        error_format_errno(&fault, "look for sandboxes in %s", paths->sandboxes);
        return error_export(&fault, err);
    }
    AUTO_FREE struct visit {
        int fd;
        bool is_listed;
    } *visits = calloc((size_t)MAX(count, 1), sizeof *visits);
    for (int i = 0; visits && i < count; i++)
        visits[i].fd = knock(paths, entries[i]->d_name, &visits[i].is_listed);
    uint64_t until_ms = monotonic_ms() + PATIENCE_MS;
    for (int i = 0; visits && i < count; i++) {
        AUTO_CLOSE int fd = visits[i].fd;
        if (fd >= 0) visits[i].is_listed = may_be_free(fd, until_ms);
    }
    /* Only now, as keepers that were ending have let go of what they had. */
    strays_remove(&(struct plan){.memories = paths->memories,
                                 .sandboxes = paths->sandboxes,
                                 .snapshots = paths->snapshots,
                                 .templates = paths->templates,
                                 .cgroup = paths->cgroup});
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        if (visits && visits[i].is_listed && on_id) on_id(entry->d_name, data);
    }
    return visits ? 0 : error_export(&fault, err);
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

void adopt_fail(kiln_sandbox *sandbox, const struct error *cause) {
    struct vm *vm = &sandbox->kept.vm;
    struct error err = *cause, dialling = {0};
    bool is_gone = cause->code == EPROTO; /* such a guest is killed, here as ever */
    if (!vm_is_there(vm)) {
        AUTO_CLOSE int fd = dial_keeper(&sandbox->broker->paths, sandbox->id, &dialling);
        is_gone = fd < 0 && dialling.code == ENOENT;
    }
    if (!is_gone) vm_leave(vm);
    err.code = is_gone ? ENOENT : err.code == ENOENT ? EBUSY : err.code;
    sandbox_end(sandbox, KILN_FAILED, &err);
}

static void on_keeper_silent(void *data) {
    kiln_sandbox *sandbox = data;
    struct error err;
    error_format(&err, ETIMEDOUT, "the keeper of %s did not answer within %g s", sandbox->id,
                 (double)sandbox->options.silence_ms / 1000);
    error_format_remedy(&err, "see whether its kiln-keeper process has been stopped");
    if (!sandbox->is_ending) adopt_fail(sandbox, &err);
    vm_hang_up(&sandbox->kept.vm);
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
    if (!(sandbox->kept.knock_alarm = alarm_open(sandbox->broker->loop, on_keeper_silent, sandbox)))
        return error_no_memory(err);
    alarm_set(sandbox->kept.knock_alarm, sandbox->options.silence_ms);
    return kept_adopt(sandbox, take_fd(&fd), err);
}

int kiln_sandbox_adopt(kiln_broker *broker, const char *id, const struct kiln_sandbox_options *options,
                       kiln_sandbox **sandbox, kiln_error *err) {
    return sandbox_new(broker, start, &(struct request){id, options}, sandbox, err);
}
