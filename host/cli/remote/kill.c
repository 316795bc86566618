/* `kiln kill`: ends sandboxes, or a job in one. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static int kill_all(void) {
    struct error err;
    json_auto_t *sandboxes = NULL;
    if (ask_for_sandboxes(&sandboxes, &err) < 0) return say_failure(&err);
    int status = 0;
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const char *id = text_at(json_array_get(sandboxes, i), "id");
        /* One that has ended since it was listed is no failure. */
        if (ask(&(struct request){"DELETE", E2B_SANDBOX, .values = {id}}, NULL, &err) < 0 &&
            err.code != ENOENT)
            status = say_failure(&err);
    }
    return status;
}

static int kill_job(const char *id, uint64_t job) {
    struct error err;
    struct phrase number = phrase_of_count(job);
    return ask(&(struct request){"DELETE", JOB, .values = {id, number.text}}, NULL, &err) < 0
               ? say_failure(&err)
               : 0;
}

static int run_kill(struct settings *settings, char **ids) {
    const struct remote_choices *choices = &settings->remote;
    if (choices->all && !choices->job && !ids[0]) return kill_all();
    if (!choices->all && !choices->job && ids[0]) return ask_to_delete_each(E2B_SANDBOX, ids);
    if (!choices->all && ids[0] && !ids[1]) return kill_job(ids[0], choices->job);
    return say_failure(&(struct error){EINVAL, "cannot tell what to kill",
                                       "write kiln kill ID..., kiln kill --all, or kiln kill ID --job N"});
}

const struct command command_kill = {
    .path = "kiln kill",
    .synonyms = SYNONYMS("rm", "stop", "delete"),
    .operands = "ID...",
    .summary = "End sandboxes, or a job in one",
    .details = "A sandbox's files go with it, also if it is paused. Its snapshots stay.\n",
    .options = OPTIONS(
        GROUP("What to end", {"all", NULL, "all your sandboxes, in place of IDs", FLAG(remote.all)},
              {"job", "N", "only this job, and all that it started", NUMBER(remote.job, quantity_count, 1)}),
        &settings_help),
    .most_operands = ANY_OPERANDS,
    .run = run_kill,
};
