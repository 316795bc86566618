/* Decides a run's exit status from what happened in its steps. */
#include "host/cli/outcome.h"

#include "host/cli/library.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include <inttypes.h>

void outcome_of_job(struct outcome *outcome, const struct kiln_result *result) {
    *outcome = (struct outcome){.result = *result};
    outcome->result.error = NULL;
    if (result->error) library_error(&outcome->error, result->error);
}

void outcome_fail(struct outcome *outcome, enum kiln_reason reason, int exit_code, const struct error *err) {
    say_error(err);
    if (!outcome->error.message[0]) outcome->error = *err;
    if (outcome->result.exit_code != 0) return;
    outcome->result.reason = reason;
    outcome->result.exit_code = exit_code;
}

void outcome_signal(struct outcome *outcome, int signal) {
    outcome->result.reason = KILN_SIGNALED;
    outcome->result.signal = signal;
    outcome->result.exit_code = STATUS_SIGNALED + signal;
}

void outcome_warn(const struct outcome *outcome) {
    const struct kiln_result *result = &outcome->result;
    if (result->oom_kills == 0 || result->reason == KILN_OUT_OF_MEMORY) return;
    say("warning: the VM ran out of memory and killed %" PRIu64 " of the command's processes; see --memory",
        result->oom_kills);
}
