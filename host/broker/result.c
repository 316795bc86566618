/* How a job ended, in the caller's terms. */
#include "host/broker/job.h"

#include <signal.h>

enum { STATUS_TIMEOUT = 124, STATUS_FAILED, STATUS_NOT_RUNNABLE, STATUS_NOT_FOUND, STATUS_SIGNAL };

static const struct {
    const char *name;
    int exit_code, signal; /* when the host ends a job for this reason */
} reasons[] = {
    [KILN_EXITED] = {"exited", 0, 0},
    [KILN_SIGNALED] = {"signaled", 0, 0},
    [KILN_TIMEOUT] = {"timeout", STATUS_TIMEOUT, SIGKILL},
    [KILN_OUT_OF_MEMORY] = {"out_of_memory", 0, 0},
    [KILN_VM_LOST] = {"vm_lost", STATUS_FAILED, 0},
    [KILN_CPU_TIME] = {"cpu_time", 0, 0},
    [KILN_OUTPUT_LIMIT] = {"output_limit", STATUS_SIGNAL + SIGKILL, SIGKILL},
    [KILN_LIFETIME] = {"lifetime", STATUS_TIMEOUT, 0},
    [KILN_CANCELLED] = {"cancelled", STATUS_SIGNAL + SIGKILL, SIGKILL},
    [KILN_FAILED] = {"failed", STATUS_FAILED, 0},
};

const char *kiln_reason_name(enum kiln_reason reason) {
    return (size_t)reason < COUNT_OF(reasons) ? reasons[reason].name : "unknown";
}

void result_from_abort(struct kiln_result *result, enum kiln_reason reason) {
    result->reason = reason;
    result->exit_code = reasons[reason].exit_code;
    result->signal = reasons[reason].signal;
}

void result_set_usage(struct kiln_result *result, const struct usage *usage) {
    result->cpu_ms = usage->cpu_ms;
    result->peak_memory_bytes = usage->peak_memory_bytes;
    result->read_bytes = usage->read_bytes;
    result->written_bytes = usage->written_bytes;
    result->oom_kills = usage->oom_kills;
}

static void from_failure(struct kiln_result *result, struct error *error, const struct exit *exit) {
    result_from_abort(result, KILN_FAILED);
    error_format(error, (int)exit->error, "%s", exit->message);
    if (exit->error == ENOSPC)
        error_format_remedy(error, "remove files in the sandbox, or give it a larger disk");
    if (exit->cause != CAUSE_NOT_RUNNABLE) return;
    result->reason = KILN_EXITED;
    result->exit_code = exit->error == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_RUNNABLE;
}

void result_from_exit(struct kiln_result *result, struct error *error, const struct exit *exit) {
    result_set_usage(result, &exit->usage);
    result->signal = (int)exit->signal;
    result->exit_code = exit->signal ? STATUS_SIGNAL + (int)exit->signal : (int)exit->code;
    result->reason = exit->signal ? KILN_SIGNALED : KILN_EXITED;
    if (exit->error) {
        from_failure(result, error, exit);
    } else if (exit->cause == CAUSE_OUT_OF_MEMORY && result->exit_code) {
        result->reason = KILN_OUT_OF_MEMORY;
        error_format(error, ENOMEM, "the job ran out of memory and was killed");
        error_format_remedy(error, "give it more memory");
    } else if (exit->cause == CAUSE_CPU_TIME && result->exit_code) {
        result->reason = KILN_CPU_TIME;
        error_format(error, ETIME, "the job used up its CPU time and was killed");
        error_format_remedy(error, "give it more CPU time");
    }
}
