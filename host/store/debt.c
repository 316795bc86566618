#include "host/store/debt.h"

#include "host/disk/members.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define FORMAT 1
#define FOLDER SECRETS_FOLDER "/owed"

struct debt {
    int fd;
    char path[];
};

static struct debt *debt_of(int *fd, const char *path) {
    size_t size = strlen(path) + 1;
    struct debt *debt = malloc(sizeof *debt + size);
    if (!debt) return NULL;
    debt->fd = take_fd(fd);
    memcpy(debt->path, path, size);
    return debt;
}

/* Not synced, which would block: a power cut may lose it. */
struct debt *debt_record(const char *home, json_t *terms, struct error *err) {
    char folder[PATH_MAX], path[PATH_MAX];
    json_auto_t *document = json_pack("{si sO}", "format", FORMAT, "terms", terms);
    AUTO_FREE char *text = json_dumps(document, 0);
    errno = ENOMEM;
    bool has_place = text && text_format(folder, sizeof folder, "%s/" FOLDER, home) == 0 &&
                     text_format(path, sizeof path, "%s/XXXXXX", folder) == 0 &&
                     make_folders(folder, 0700) == 0;
    AUTO_CLOSE int fd = has_place ? mkostemp(path, O_CLOEXEC) : -1;
    struct debt *debt = NULL;
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && write_all(fd, text, strlen(text)) == 0)
        debt = debt_of(&fd, path);
    if (!debt) error_format_errno(err, "write to %s/" FOLDER, home);
    if (fd >= 0) unlink(path);
    return debt;
}

void debt_clear(struct debt *debt) {
    if (!debt) return;
    unlink(debt->path);
    close(debt->fd);
    free(debt);
}

/* An empty file is about to be locked by its maker, and one with no link has just been cleared. */
static bool lock_orphan(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
           flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &status) == 0 && status.st_nlink > 0;
}

void debts_claim(const char *home, void (*take)(void *data, struct debt *debt, json_t *terms), void *data) {
    char folder[PATH_MAX], path[PATH_MAX];
    AUTO_CLOSEDIR DIR *listing =
        text_format(folder, sizeof folder, "%s/" FOLDER, home) < 0 ? NULL : opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (text_format(path, sizeof path, "%s/%s", folder, entry->d_name) < 0) continue;
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        json_auto_t *document = fd >= 0 && lock_orphan(fd) ? json_load_file(path, 0, NULL) : NULL;
        if (number_at(document, "format") != FORMAT) continue;
        struct debt *debt = debt_of(&fd, path);
        if (debt) take(data, debt, json_object_get(document, "terms"));
    }
}
