#include "host/cli/whereabouts.h"

#include "host/cli/home.h"
#include "host/disk/document.h"
#include "host/disk/members.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#define POLL_MS 20
#define BLANKS " \t\r\n"

enum presence { ABSENT, STARTING, SERVING };

/* A server that was killed leaves its file behind, but not its lock. */
static enum presence look(const char *lock_path, const char *server_path) {
    AUTO_CLOSE int fd = open(lock_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0) return ABSENT;
    return access(server_path, F_OK) == 0 ? SERVING : STARTING;
}

static enum presence await_server(const char *lock_path, const char *server_path, uint64_t wait_ms) {
    uint64_t deadline_ms = monotonic_ms() + wait_ms;
    for (;; usleep(POLL_MS * 1000)) {
        enum presence presence = look(lock_path, server_path);
        if (presence == SERVING || !wait_ms) return presence;
        if (presence == ABSENT && monotonic_ms() >= deadline_ms) return ABSENT;
    }
}

static int read_server_file(struct whereabouts *where, const char *path, struct error *err) {
    json_auto_t *document = NULL;
    if (document_load(&document, path, SERVER_FILE_FORMAT, err) < 0) return -1;
    const char *url = text_or_null(document, "url"), *certificate = text_or_null(document, "certificate");
    if (url && text_format(where->url, sizeof where->url, "%s", url) == 0 &&
        text_format(where->certificate, sizeof where->certificate, "%s", OR_DEFAULT(certificate, "")) == 0)
        return 0;
    error_format(err, EINVAL, "%s does not say where the server is", path);
    return error_remedy(err, "start the server again");
}

static int find_server(struct whereabouts *where, const char *home, uint64_t wait_ms, struct error *err) {
    char lock_path[PATH_MAX], server_path[PATH_MAX];
    if (home_file_path(lock_path, home, SERVER_LOCK_FILE, err) < 0 ||
        home_file_path(server_path, home, SERVER_FILE, err) < 0)
        return -1;
    enum presence presence = await_server(lock_path, server_path, wait_ms);
    if (presence == SERVING) return read_server_file(where, server_path, err);
    if (presence == STARTING) {
        error_format(err, ECONNREFUSED, "the server for %s is still starting", home);
        return error_remedy(err, "try again once it serves; `kiln env` waits for that");
    }
    error_format(err, ECONNREFUSED, "no server is running for %s", home);
    return error_remedy(err, "start one with `kiln serve &`");
}

/* A key goes into a header, and may have come through an editor. */
static int take_key(struct whereabouts *where, const char *text, const char *source, struct error *err) {
    if (text_starts_with(text, UTF8_MARK)) text += strlen(UTF8_MARK);
    text += strspn(text, BLANKS);
    int len = 0;
    while (text[len] > ' ' && text[len] < 0x7f) len++;
    bool is_one_word = len > 0 && !text[len + strspn(text + len, BLANKS)];
    if (is_one_word && text_format(where->key, sizeof where->key, "%.*s", len, text) == 0) return 0;
    error_format(err, EINVAL, "%s does not hold an API key", source);
    return error_remedy(err, "make one with `kiln key create NAME --save`");
}

static int read_saved_key(struct whereabouts *where, const char *home, struct error *err) {
    char path[PATH_MAX], text[2 * sizeof where->key];
    if (home_file_path(path, home, SAVED_KEY_FILE, err) < 0) return -1;
    if (read_text_at(AT_FDCWD, path, text, sizeof text) >= 0) return take_key(where, text, path, err);
    error_format_errno(err, "read the API key in %s", path);
    return error_remedy(err, "make one with `kiln key create NAME --save`");
}

int whereabouts_of_home(struct whereabouts *where, const char *home, uint64_t wait_ms, struct error *err) {
    return find_server(where, home, wait_ms, err) < 0 ? -1 : read_saved_key(where, home, err);
}

/* An empty variable counts as none. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static int take_url(struct whereabouts *where, const char *url, struct error *err) {
    size_t len = strlen(url);
    while (len > 0 && url[len - 1] == '/') len--;
    if (text_format(where->url, sizeof where->url, "%.*s", (int)len, url) < 0)
        return error_errno(err, "KILN_URL");
    if (text_format(where->certificate, sizeof where->certificate, "%s",
                    OR_DEFAULT(variable("KILN_CERTIFICATE"), "")) < 0)
        return error_errno(err, "KILN_CERTIFICATE");
    return 0;
}

int whereabouts_find(struct whereabouts *where, uint64_t wait_ms, struct error *err) {
    const char *url = variable("KILN_URL"), *key = variable("KILN_API_KEY");
    /* The home's key is for the home's server, and is sent to no other. */
    if (url && !key) {
        error_format(err, EINVAL, "KILN_URL is set, and KILN_API_KEY is not");
        return error_remedy(err, "set both, or neither for this machine's own server");
    }
    if (key && take_key(where, key, "KILN_API_KEY", err) < 0) return -1;
    if (url) return take_url(where, url, err);

    char home[PATH_MAX];
    if (home_find(home, err) < 0) return -1;
    return key ? find_server(where, home, wait_ms, err) : whereabouts_of_home(where, home, wait_ms, err);
}
