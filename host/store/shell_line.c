/* A run ends when the shell does, even if something that it left behind holds a pipe open; or when its time
 * or its room for output is over, and then its whole process group is killed. */
#include "host/store/shell_line.h"

#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/list.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#define MOST_RUNNING 16

struct run {
    struct shell_line line;
    uv_loop_t *loop;
    struct list in_queue;
    uv_process_t process;
    struct alarm *alarm; /* first for its turn, then for its deadline */
    bool has_started;
    struct tap {
        struct run *run;
        struct watch *watch;
        struct buffer bytes;
    } taps[SHELL_OUTPUTS];
    struct error failure; /* its code is 0 if there is none */
};

static struct list queue = {&queue, &queue};
static size_t running;

static void give_turns(void) {
    for (; running < MOST_RUNNING && !list_is_empty(&queue); running++)
        alarm_set(CONTAINER_OF(list_pop(&queue), struct run, in_queue)->alarm, 0);
}

static void finish(struct run *run) {
    struct bytes outputs[SHELL_OUTPUTS];
    for (int i = 0; i < SHELL_OUTPUTS; i++) {
        struct buffer *bytes = &run->taps[i].bytes;
        watch_close(&run->taps[i].watch);
        bool is_whole = buffer_append(bytes, "", 1) == 0;
        if (!is_whole) run->failure = NO_MEMORY;
        outputs[i] = is_whole ? (struct bytes){buffer_bytes(bytes).data, bytes->len - 1}
                              : (struct bytes){(const uint8_t *)"", 0};
    }
    alarm_close(&run->alarm);
    running--;
    give_turns();
    run->line.done(run->line.data, outputs, run->failure.code ? &run->failure : NULL);
    for (int i = 0; i < SHELL_OUTPUTS; i++) buffer_free(&run->taps[i].bytes);
    free(run);
}

static void on_closed(uv_handle_t *process) {
    finish(process->data);
}

/* Returns whether there may be more at once. */
static bool read_tap(struct tap *tap) {
    if (!tap->watch) return false;
    struct run *run = tap->run;
    ssize_t len = buffer_read(&tap->bytes, tap->watch->fd, SHELL_LINE_BYTES + 1 - tap->bytes.len);
    if (len < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    bool is_flood = tap->bytes.len > SHELL_LINE_BYTES;
    if (is_flood && !run->failure.code) {
        error_format(&run->failure, EFBIG, "it printed more than %llu bytes", SHELL_LINE_BYTES);
        kill(-run->process.pid, SIGKILL);
    }
    if (len <= 0 || is_flood) watch_close(&tap->watch);
    return tap->watch;
}

static void on_readable(void *data) {
    read_tap(data);
}

static void on_shell_exit(uv_process_t *process, int64_t status, int signal) {
    struct run *run = process->data;
    alarm_stop(run->alarm);
    for (int i = 0; i < SHELL_OUTPUTS; i++) {
        while (read_tap(&run->taps[i])) continue;
        watch_close(&run->taps[i].watch);
    }
    if (!run->failure.code && signal) error_format(&run->failure, EIO, "it died of signal %d", signal);
    if (!run->failure.code && status)
        error_format(&run->failure, EIO, "it exited with status %" PRId64, status);
    uv_close((uv_handle_t *)process, on_closed);
}

/* The shell's ends of its descriptors. */
struct ends {
    int fds[1 + SHELL_OUTPUTS];
};

static void ends_close(struct ends *ends) {
    for (size_t i = 0; i < COUNT_OF(ends->fds); i++) close_fd(&ends->fds[i]);
}

static int ends_open(struct ends *ends, struct run *run) {
    const char *input = OR_DEFAULT(run->line.input, "");
    int stdin_fd = ends->fds[0] = memfd_create("input", MFD_CLOEXEC);
    if (stdin_fd < 0 || write_all(stdin_fd, input, strlen(input)) < 0 || lseek(stdin_fd, 0, SEEK_SET) < 0)
        return -1;
    for (int i = 0; i < SHELL_OUTPUTS; i++) {
        int pair[2];
        if (pipe2(pair, O_CLOEXEC) < 0) return -1;
        ends->fds[1 + i] = pair[1];
        fcntl(pair[0], F_SETFL, O_NONBLOCK);
        run->taps[i].run = run;
        if (!(run->taps[i].watch = watch_open(run->loop, pair[0], on_readable, &run->taps[i]))) return -1;
    }
    return 0;
}

/* Of two with one name, the shell takes the later. */
static char **make_environment(const char *const *variables) {
    size_t own = text_count((const char *const *)environ), added = text_count(variables);
    char **all = calloc(own + added + 1, sizeof *all);
    if (all) memcpy(mempcpy(all, environ, own * sizeof *all), variables, added * sizeof *all);
    return all;
}

static void start(struct run *run) {
    AUTO(ends_close) struct ends ends = {{-1, -1, -1, -1}};
    AUTO_FREE char **environment = make_environment(run->line.variables);
    if (!environment || ends_open(&ends, run) < 0) {
        error_format_errno(&run->failure, "start a shell");
        finish(run);
        return;
    }
    uv_stdio_container_t stdio[COUNT_OF(ends.fds)];
    for (size_t i = 0; i < COUNT_OF(stdio); i++)
        stdio[i] = (uv_stdio_container_t){UV_INHERIT_FD, .data.fd = ends.fds[i]};
    const uv_process_options_t options = {
        .exit_cb = on_shell_exit,
        .file = "/bin/sh",
        .args = (char *[]){"sh", "-c", (char *)run->line.text, NULL},
        .env = environment,
        .cwd = run->line.folder,
        .flags = UV_PROCESS_DETACHED, /* so that Ctrl-C does not cut a revocation short */
        .stdio_count = COUNT_OF(stdio),
        .stdio = stdio,
    };
    errno = -uv_spawn(run->loop, &run->process, &options);
    run->process.data = run;
    if (errno) {
        error_format_errno(&run->failure, "start a shell");
        uv_close((uv_handle_t *)&run->process, on_closed);
        return;
    }
    run->has_started = true;
    alarm_set(run->alarm, SHELL_LINE_MS);
}

static void on_alarm(void *data) {
    struct run *run = data;
    if (!run->has_started) {
        start(run);
        return;
    }
    error_format(&run->failure, ETIMEDOUT, "it took more than %d s", SHELL_LINE_MS / 1000);
    kill(-run->process.pid, SIGKILL);
}

int shell_line_run(uv_loop_t *loop, const struct shell_line *line, struct error *err) {
    AUTO_FREE struct run *run = calloc(1, sizeof *run);
    if (!run || !(run->alarm = alarm_open(loop, on_alarm, run))) return error_no_memory(err);
    run->line = *line;
    run->loop = loop;
    list_append(&queue, &TAKE(run)->in_queue);
    give_turns();
    return 0;
}
