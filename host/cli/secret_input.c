#include "host/cli/secret_input.h"

#include "host/cli/interrupt.h"
#include "host/cli/status.h"
#include "host/store/secret_fields.h"
#include "host/store/secrets.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <termios.h>

#define MOST_READ_BYTES (2 * SECRET_VALUE_BYTES)
#define TERMINAL_LINE_BYTES 4096 /* Linux drops what is typed beyond that */

static struct termios original;

static void show_keys_and_exit(int signal) {
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &original);
    _exit(STATUS_SIGNALED + signal);
}

/* Flushing keeps the rest of a paste from reaching the shell. */
static int read_typed(struct buffer *value, const char *name, struct error *err) {
    if (tcgetattr(STDIN_FILENO, &original) < 0) return error_errno(err, "read the terminal's modes");
    struct termios hidden = original;
    hidden.c_lflag = (hidden.c_lflag & ~(tcflag_t)ECHO) | ECHONL | ICANON;
    interrupt_catch_early(show_keys_and_exit);
    if (tcsetattr(STDIN_FILENO, TCSANOW, &hidden) < 0) return error_errno(err, "hide what is typed");
    fprintf(stderr, "Value of %s: ", name);
    int status =
        buffer_read(value, STDIN_FILENO, MOST_READ_BYTES) < 0 ? error_errno(err, "read the value") : 0;
    bool has_more = poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0;
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &original);
    if (status < 0 || (!has_more && value->len < TERMINAL_LINE_BYTES)) return status;
    error_format(err, EINVAL, "a terminal takes only one line, of less than %d bytes", TERMINAL_LINE_BYTES);
    return error_remedy(err, "give the value with --from-file FILE");
}

static int read_all(struct buffer *value, const char *path, struct error *err) {
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    ssize_t got = fd < 0 ? -1 : 1;
    while (got > 0 && value->len <= MOST_READ_BYTES) got = buffer_read(value, fd, MOST_READ_BYTES);
    return got < 0 ? error_errno(err, "read %s", OR_DEFAULT(path, "stdin")) : 0;
}

json_t *secret_input_read(const char *name, const char *path, struct error *err) {
    if (path && strcmp(path, "-") == 0) path = NULL;
    AUTO(buffer_free) struct buffer read = {0};
    if ((!path && isatty(STDIN_FILENO) ? read_typed(&read, name, err) : read_all(&read, path, err)) < 0)
        return NULL;
    size_t len;
    AUTO_FREE char *value = secret_tidy(buffer_bytes(&read), &len);
    if (read.len > MOST_READ_BYTES) len = read.len; /* the rest is unread */
    if (value && secret_check_value(value, len, err) < 0) {
        if (len == 0) error_format_remedy(err, "pipe it in, or give --from-file FILE or --fetch LINE");
        return NULL;
    }
    json_t *text = json_stringn(value, len);
    if (!text) *err = NO_MEMORY;
    return text;
}
