#include "host/api/e2b/selector.h"

#include "host/api/fields.h"
#include <inttypes.h>
#include <string.h>

struct process *select_process(struct call *call, json_t *selector) {
    uint64_t pid = UINT64_MAX;
    const char *tag = NULL;
    if (!read_object(call, selector, FIELDS(COUNT("pid", &pid), TEXT("tag", &tag))) ||
        !require(call, tag || pid != UINT64_MAX, "a process's pid or tag"))
        return NULL;
    LIST_EACH (struct process, process, &call->tenant->processes, in_tenant) {
        const char *own_tag = process_text(process, "tag");
        if (tag ? own_tag && strcmp(own_tag, tag) == 0 : pid && (uint64_t)kiln_job_pid(process->job) == pid)
            return process;
    }
    if (tag)
        call_refuse(call, ESRCH, "process with tag %.200s not found", tag);
    else
        call_refuse(call, ESRCH, "process with pid %" PRIu64 " not found", pid);
    return NULL;
}
