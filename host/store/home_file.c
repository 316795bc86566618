#include "host/store/home_file.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

static int refuse_writing(const char *path, struct error *err) {
    error_format_errno(err, "write %s", path);
    if (err->code == ENOSPC || err->code == EDQUOT) return error_remedy(err, "make room on that disk");
    return error_remedy(err, "make it writable, or set KILN_HOME to another folder");
}

int home_file_path(char path[static PATH_MAX], const char *home, const char *name, struct error *err) {
    return text_format(path, PATH_MAX, "%s/%s", home, name) < 0 ? error_errno(err, "%s/%s", home, name) : 0;
}

int home_file_open(const char *home, const char *name, struct error *err) {
    char path[PATH_MAX];
    if (home_file_path(path, home, name, err) < 0) return -1;
    int fd = make_folders(home, 0700) < 0 ? -1 : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? refuse_writing(path, err) : fd;
}

int home_file_lock(const char *home, struct error *err) {
    AUTO_CLOSE int fd = home_file_open(home, EDIT_LOCK_FILE, err);
    if (fd < 0) return -1;
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0) return error_errno(err, "lock %s/" EDIT_LOCK_FILE, home);
    return take_fd(&fd);
}

int home_file_replace(const char *home, const char *name, const char *line, struct error *err) {
    char path[PATH_MAX], draft[PATH_MAX + sizeof ".new"];
    if (home_file_path(path, home, name, err) < 0) return -1;
    snprintf(draft, sizeof draft, "%s.new", path);
    unlink(draft);

    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, line, strlen(line)) < 0 || write_all(fd, "\n", 1) < 0 || fsync(fd) < 0 ||
        rename(draft, path) < 0) {
        refuse_writing(path, err);
        unlink(draft);
        return -1;
    }
    AUTO_CLOSE int folder = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) fsync(folder);
    return 0;
}
