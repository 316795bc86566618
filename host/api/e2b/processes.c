/* E2B's routes that start, find and signal commands and terminals. */
#include "host/api/e2b/listener.h"
#include "host/api/e2b/selector.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include <string.h>

#define SERVICE "/process.Process/"

static bool read_size(struct call *call, json_t *pty, struct kiln_job_options *options) {
    json_t *size = NULL;
    uint64_t rows = 0, columns = 0;
    if (!read_object(call, pty, FIELDS(OBJECT("size", &size))) ||
        !read_object(
            call, size,
            FIELDS(COUNT_UP_TO(UINT16_MAX, "rows", &rows), COUNT_UP_TO(UINT16_MAX, "cols", &columns))))
        return false;
    options->rows = (uint32_t)rows;
    options->columns = (uint32_t)columns;
    return true;
}

static void start(struct call *call) {
    struct process_order order = {{.user = call->user, .timeout_ms = call_timeout_ms(call)},
                                  .actor = call->caller.name};
    json_t *config = NULL, *pty = NULL, *args = NULL;
    const char *program = "";
    bool has_input = true;
    if (!READ_BODY(call, OBJECT("process", &config), OBJECT("pty", &pty), TEXT("tag", &order.tag),
                   FLAG("stdin", &has_input)) ||
        !read_object(call, config,
                     FIELDS(TEXT("cmd", &program), WORDS("args", &args), TEXTS("envs", &order.env),
                            TEXT("cwd", &order.job.workdir))) ||
        !require(call, program[0], "process.cmd") || !read_size(call, pty, &order.job))
        return;
    order.job.flags = pty ? KILN_JOB_TERMINAL : has_input ? KILN_JOB_INPUT : 0;
    json_auto_t *argv = order.argv = json_pack("[s]", program);
    struct reader *reader = listener_attach(call);
    struct error err = NO_MEMORY;
    if (!reader || !argv || (args && json_array_extend(argv, args) < 0) ||
        process_start(call->tenant, &order, reader, &err) < 0)
        call_fail(call, &err);
}

static void connect_to(struct call *call) {
    json_t *selector = NULL;
    struct process *process =
        READ_BODY(call, OBJECT("process", &selector)) ? select_process(call, selector) : NULL;
    struct reader *reader = process ? listener_attach(call) : NULL;
    struct error err;
    if (!reader) return;
    call_keep_timeout(call);
    if (process_add_reader(process, reader, &err) < 0) call_fail(call, &err);
}

static json_t *describe(const struct process *process) {
    json_t *args = json_copy(json_object_get(process->label, "argv")),
           *env = json_object_get(process->label, "env");
    json_t *program = json_incref(json_array_get(args, 0));
    json_array_remove(args, 0);
    return json_pack("{si ss* s{so* so* sO* ss*}}", "pid", kiln_job_pid(process->job), "tag",
                     process_text(process, "tag"), "config", "cmd", program, "args", args, "envs",
                     json_is_object(env) ? env : NULL, "cwd", process_text(process, "workdir"));
}

static void list(struct call *call) {
    json_t *processes = json_array();
    LIST_EACH (struct process, process, &call->tenant->processes, in_tenant)
        if (kiln_job_pid(process->job)) json_array_append_new(processes, describe(process));
    call_reply(call, 200, json_pack("{so}", "processes", processes));
}

/* Unlike E2B's, a kill reaches all that the command started. */
static void send_signal(struct call *call) {
    json_t *selector = NULL;
    const char *name = "";
    kiln_error cause;
    if (!READ_BODY(call, OBJECT("process", &selector), TEXT("signal", &name))) return;
    int number = strcmp(name, "SIGNAL_SIGKILL") == 0   ? SIGKILL
                 : strcmp(name, "SIGNAL_SIGTERM") == 0 ? SIGTERM
                                                       : 0;
    if (!require(call, number, "a signal of SIGNAL_SIGKILL or SIGNAL_SIGTERM")) return;
    struct process *process = select_process(call, selector);
    if (process)
        call_conclude(
            call,
            kiln_job_signal(process->job, number, number == SIGKILL ? KILN_TO_TREE : KILN_TO_GROUP, &cause),
            &cause);
}

static void update(struct call *call) {
    json_t *selector = NULL, *pty = NULL;
    struct kiln_job_options size;
    kiln_error cause;
    if (!READ_BODY(call, OBJECT("process", &selector), OBJECT("pty", &pty)) || !read_size(call, pty, &size))
        return;
    struct process *process = select_process(call, selector);
    if (process)
        call_conclude(call, pty ? kiln_job_resize(process->job, size.rows, size.columns, &cause) : 0, &cause);
}

const struct route e2b_process_routes[] = {
    {"POST", SERVICE "Start", start, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, FRAMES},
    {"POST", SERVICE "Connect", connect_to, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, FRAMES},
    {"POST", SERVICE "List", list, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "SendSignal", send_signal, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "Update", update, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {0},
};
