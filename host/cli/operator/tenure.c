#include "host/cli/operator/tenure.h"

#include "host/cli/whereabouts.h"
#include "host/store/home_file.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#define PATIENCE_MS 2000 /* for a server that has just been told to stop */
#define POLL_US 10000

static void remove_announcement(const char *home) {
    char path[PATH_MAX];
    struct error ignored;
    if (home_file_path(path, home, SERVER_FILE, &ignored) == 0) unlink(path);
}

/* Clients believe the announcement while the lock is held alone. So a killed server's is removed under a
 * shared lock, which shows that there is no server without claiming to be one. */
static bool try_lock(int fd, const char *home) {
    if (flock(fd, LOCK_SH | LOCK_NB) < 0) return false;
    remove_announcement(home);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0) return true;
    flock(fd, LOCK_UN);
    return false;
}

static int refuse_second_server(int fd, const char *home, struct error *err) {
    char pid[16] = "";
    if (pread(fd, pid, sizeof pid - 1, 0) <= 0) strcpy(pid, "unknown");
    error_format(err, EBUSY, "%s has a server already (process %.*s)", home, (int)strcspn(pid, "\n"), pid);
    return error_remedy(err, "use that one, stop it, or set KILN_HOME to another folder");
}

int tenure_take(struct tenure *tenure, const char *home, struct error *err) {
    AUTO_CLOSE int fd = home_file_open(home, SERVER_LOCK_FILE, err);
    if (fd < 0) return -1;
    for (uint64_t deadline_ms = monotonic_ms() + PATIENCE_MS; !try_lock(fd, home); usleep(POLL_US)) {
        if (errno != EWOULDBLOCK) return error_errno(err, "lock %s/" SERVER_LOCK_FILE, home);
        if (monotonic_ms() >= deadline_ms) return refuse_second_server(fd, home, err);
    }
    if (ftruncate(fd, 0) == 0) dprintf(fd, "%d\n", getpid());
    snprintf(tenure->home, sizeof tenure->home, "%s", home);
    tenure->lock = take_fd(&fd);
    return 0;
}

int tenure_announce(const struct tenure *tenure, const char *url, const char *certificate,
                    struct error *err) {
    /* Not resolved, as renewing a certificate often changes where its link leads. */
    AUTO_FREE char *folder = certificate && certificate[0] != '/' ? getcwd(NULL, 0) : NULL;
    json_t *path = folder ? json_sprintf("%s/%s", folder, certificate) : value_of_text(certificate);
    size_t url_len = strlen(url);
    while (url[url_len - 1] == '/') url_len--;
    json_auto_t *announcement = json_pack("{si si ss% so?}", "format", SERVER_FILE_FORMAT, "pid", getpid(),
                                          "url", url, url_len, "certificate", path);
    AUTO_FREE char *text = json_dumps(announcement, 0);
    if (!text) return error_set(err, EINVAL, "the server's URL is not UTF-8");
    return home_file_replace(tenure->home, SERVER_FILE, text, err);
}

void tenure_withdraw(const struct tenure *tenure) {
    if (tenure->home[0]) remove_announcement(tenure->home);
}

void tenure_end(struct tenure *tenure) {
    tenure_withdraw(tenure);
    if (tenure->home[0]) close_fd(&tenure->lock);
}
