#include "host/build/client/builder.h"

#include "host/disk/members.h"
#include "protocol/base/buffer.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#define READ_BYTES (64 * KIB)

struct builder {
    uv_process_t process;
    uv_pipe_t pipe;
    int open_handles;
    const struct builder_events *events; /* NULL if it never started */
    void *data;
    struct buffer in;
    json_t *last_word;
    int signal;
    bool is_cancelled;
};

static void conclude(const struct builder *builder) {
    json_t *word = builder->last_word;
    struct error err = {ECANCELED, "the build was interrupted", ""};
    if (word) {
        error_format(&err, (int)number_at(word, "code"), "%s", text_at(word, "text"));
        error_format_remedy(&err, "%s", text_at(word, "remedy"));
    } else if (!builder->is_cancelled) {
        error_format(&err, ECONNABORTED, "kiln-build ended without a word%s%s",
                     builder->signal ? ", by SIG" : "", OR_DEFAULT(sigabbrev_np(builder->signal), ""));
    }
    builder->events->on_done(builder->data, word, err.code ? &err : NULL);
}

static void on_closed(uv_handle_t *handle) {
    struct builder *builder = handle->data;
    if (--builder->open_handles > 0) return;
    if (builder->events) conclude(builder);
    json_decref(builder->last_word);
    buffer_free(&builder->in);
    free(builder);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal) {
    (void)status;
    ((struct builder *)process->data)->signal = signal;
    uv_close((uv_handle_t *)process, on_closed);
}

static void make_room(uv_handle_t *pipe, size_t suggested, uv_buf_t *room) {
    (void)suggested;
    room->base = (char *)buffer_reserve(&((struct builder *)pipe->data)->in, READ_BYTES);
    room->len = room->base ? READ_BYTES : 0;
}

static void take_line(struct builder *builder, struct bytes line) {
    json_auto_t *event = json_loadb((const char *)line.data, line.len, 0, NULL);
    if (says(event, "kind", "end") && !builder->last_word)
        builder->last_word = TAKE(event);
    else if (event && builder->events->on_event)
        builder->events->on_event(builder->data, event);
}

static void on_read(uv_stream_t *pipe, ssize_t got, const uv_buf_t *room) {
    (void)room;
    struct builder *builder = pipe->data;
    if (got < 0) uv_close((uv_handle_t *)pipe, on_closed);
    if (got <= 0) return;
    builder->in.len += (size_t)got;
    for (;;) {
        struct bytes left = buffer_bytes(&builder->in);
        const uint8_t *end = left.data ? memchr(left.data, '\n', left.len) : NULL;
        if (!end) return;
        take_line(builder, (struct bytes){left.data, (size_t)(end - left.data)});
        buffer_consume(&builder->in, (size_t)(end - left.data) + 1);
    }
}

/* In a file of its own, as it may hold a password. */
static int write_task(const kiln_broker *broker, json_t *task, struct error *err) {
    json_auto_t *whole =
        json_pack("{ss ss ss si}", "home", kiln_broker_home(broker), "images", kiln_broker_images(broker),
                  "helpers", kiln_broker_helpers(broker), "parent", getpid());
    if (!whole || json_object_update(whole, task) < 0)
        return error_set(err, EINVAL, "a name or a path of the build is not UTF-8");
    AUTO_CLOSE int fd = memfd_create("kiln-task", MFD_CLOEXEC);
    if (fd < 0 || json_dumpfd(whole, fd, JSON_COMPACT) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(err, "write the build's task");
    return take_fd(&fd);
}

int builder_start(uv_loop_t *loop, const kiln_broker *broker, json_t *task,
                  const struct builder_events *events, void *data, struct builder **builder,
                  struct error *err) {
    char path[PATH_MAX];
    if (text_format(path, sizeof path, "%s/kiln-build", kiln_broker_helpers(broker)) < 0)
        return error_errno(err, "%s", kiln_broker_helpers(broker));
    AUTO_CLOSE int task_fd = write_task(broker, task, err);
    if (task_fd < 0) return -1;
    struct builder *made = malloc(sizeof *made);
    if (!made) return error_no_memory(err);
    *made = (struct builder){.process.data = made, .pipe.data = made, .open_handles = 2};

    uv_pipe_init(loop, &made->pipe, false);
    uv_stdio_container_t stdio[] = {
        {UV_INHERIT_FD, .data.fd = task_fd},
        {UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = (uv_stream_t *)&made->pipe},
        {UV_INHERIT_FD, .data.fd = STDERR_FILENO}};
    /* Detached, so that a Ctrl-C reaches it only by way of its caller. */
    uv_process_options_t options = {on_process_exit,
                                    path,
                                    (char *[]){path, NULL},
                                    .flags = UV_PROCESS_DETACHED,
                                    .stdio_count = COUNT_OF(stdio),
                                    .stdio = stdio};
    if ((errno = -uv_spawn(loop, &made->process, &options))) {
        error_format_errno(err, "run %s", path);
        uv_close((uv_handle_t *)&made->pipe, on_closed);
        uv_close((uv_handle_t *)&made->process, on_closed);
        return error_remedy(err, "install kiln again, or check KILN_HELPERS");
    }
    made->events = events;
    made->data = data;
    uv_read_start((uv_stream_t *)&made->pipe, make_room, on_read);
    if (builder) *builder = made;
    return 0;
}

void builder_cancel(struct builder *builder) {
    builder->is_cancelled = true;
    if (!uv_is_closing((uv_handle_t *)&builder->process)) uv_process_kill(&builder->process, SIGTERM);
}

pid_t builder_pid(const struct builder *builder) {
    return builder->process.pid;
}

static json_t *describe_rules(const struct kiln_rules *rules) {
    json_t *allow = json_array(), *deny = json_array();
    for (const char *const *rule = rules->allow; rule && *rule; rule++)
        json_array_append_new(allow, json_string(*rule));
    for (const char *const *rule = rules->deny; rule && *rule; rule++)
        json_array_append_new(deny, json_string(*rule));
    return json_pack("{so so}", "allow", allow, "deny", deny);
}

json_t *builder_describe_network(const struct kiln_network_options *options, const char *authority) {
    json_auto_t *network = json_pack("{so* sI ss* ss* sI sI ss*}", "ceiling",
                                     options->ceiling ? describe_rules(options->ceiling) : NULL, "own_port",
                                     (json_int_t)options->own_port, "resolver", options->resolver, "proxy",
                                     options->proxy, "max_connections", (json_int_t)options->max_connections,
                                     "max_bytes", (json_int_t)options->max_bytes, "authority", authority);
    return json_object_update_new(network, describe_rules(&options->rules)) < 0 ? NULL : TAKE(network);
}
