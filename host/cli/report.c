/* Writes a run's outcome as JSON. */
#include "host/cli/report.h"

#include "host/cli/quantity.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

/* The descriptor that a path such as /dev/stderr or /dev/fd/3 stands for, or -1. */
static int named_descriptor(const char *path) {
    static const char *const stdio[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    for (size_t fd = 0; fd < COUNT_OF(stdio); fd++)
        if (strcmp(path, stdio[fd]) == 0) return (int)fd;
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        uint64_t fd;
        struct error ignored;
        if (text_starts_with(path, folders[i]) &&
            quantity_count(path + strlen(folders[i]), &fd, &ignored) == 0)
            return (int)MIN(fd, INT_MAX);
    }
    return -1;
}

/* Opening the path anew would fail for a socket, and write over the start of a file. */
static int share_descriptor(int fd) {
    int flags = fcntl(fd, F_GETFL);
    /* What is close-on-exec was not inherited: it is one of kiln's own. */
    if (flags >= 0 && (flags & O_ACCMODE) != O_RDONLY && fcntl(fd, F_GETFD) == 0)
        return fcntl(fd, F_DUPFD_CLOEXEC, 0);
    errno = EBADF;
    return -1;
}

static int open_folder(struct report *report) {
    const char *slash = strrchr(report->path, '/');
    report->name = slash ? slash + 1 : report->path;
    AUTO_FREE char *folder =
        slash ? strndup(report->path, (size_t)(report->name - report->path)) : strdup(".");
    AUTO_CLOSE int fd = folder ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0 || host_path_try_writing(fd) < 0 || host_path_temporary_name(report->temporary) < 0) return -1;
    return take_fd(&fd);
}

static int open_place(struct report *report) {
    int inherited = named_descriptor(report->path);
    if (inherited >= 0) return share_descriptor(inherited);

    struct stat found;
    if (stat(report->path, &found) < 0) return errno == ENOENT || errno == ELOOP ? open_folder(report) : -1;
    if (S_ISFIFO(found.st_mode) || S_ISCHR(found.st_mode))
        return open(report->path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (S_ISREG(found.st_mode)) return open_folder(report);
    errno = S_ISDIR(found.st_mode) ? EISDIR : ENOTSUP;
    return -1;
}

int report_open(struct report *report, const char *path, struct error *err) {
    *report = (struct report){.path = path};
    if (!path || (report->fd = open_place(report)) >= 0) return 0;
    error_format_errno(err, "--report %s", path);
    return error_remedy(err, "name a file in a folder that exists and that you can write to");
}

int report_store(const struct report *report, const char *text) {
    if (!report->name) return write_all(report->fd, text, strlen(text));

    AUTO_CLOSE int fd = openat(report->fd, report->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return -1;
    if (write_all(fd, text, strlen(text)) == 0 &&
        renameat(report->fd, report->temporary, report->fd, report->name) == 0)
        return 0;
    int failure = errno;
    unlinkat(report->fd, report->temporary, 0);
    errno = failure;
    return -1;
}

static json_t *describe_error(const struct error *err) {
    return json_pack("{so so}", "message", value_of_escaped(err->message), "remedy",
                     value_of_escaped(err->remedy));
}

char *report_format(const struct outcome *outcome) {
    json_auto_t *object = value_of_result(&outcome->result);
    /* A report has an error only if there was one, with the remedy inside it. */
    int failed = json_object_del(object, "error") | json_object_del(object, "remedy");
    failed |= json_object_set_new(object, "backend",
                                  outcome->backend[0] ? json_string(outcome->backend) : json_null());
    failed |= json_object_set_new(object, "origin",
                                  outcome->origin[0] ? json_string(outcome->origin) : json_null());
    if (outcome->error.message[0])
        failed |= json_object_set_new(object, "error", describe_error(&outcome->error));
    if (outcome->console)
        failed |= json_object_set_new(object, "console", value_of_escaped(outcome->console));
    if (json_array_size(outcome->refused)) failed |= json_object_set(object, "refused", outcome->refused);

    AUTO_FREE char *text = failed ? NULL : json_dumps(object, 0);
    char *line;
    return text && asprintf(&line, "%s\n", text) >= 0 ? line : NULL;
}
