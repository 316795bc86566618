#include "host/cli/remote/lasting_shell.h"

#include "host/cli/command.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/job_body.h"
#include "host/cli/remote/show.h"
#include "host/cli/remote/tether.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

#define TAG "kiln-shell"
#define REPLAY_BYTES "16384"

/* The number of the latest one that runs, as that user if one is given; or 0. */
static int find_shell(const char *sandbox, const char *user, uint64_t *number, struct error *err) {
    json_auto_t *jobs = NULL;
    if (ask_for_jobs(sandbox, &jobs, err) < 0) return -1;
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        if (says(job, "tag", TAG) && says(job, "state", "running") && (!user || says(job, "user", user)))
            *number = count_at(job, "id");
    }
    return 0;
}

static int start_shell(const struct settings *settings, const char *sandbox, const char *const *argv,
                       bool lasts) {
    AUTO(body_free) struct body body = {0};
    job_body_describe(&body, settings, argv);
    body_flag(&body, "follow", true);
    body_text(&body, "tag", lasts ? TAG : NULL);
    return tether_run(settings, lasts ? TETHER_NEW_SHELL : TETHER_COMMAND, sandbox,
                      (struct request){"POST", SANDBOX "/jobs", {sandbox}, .body = &body});
}

static int rejoin_shell(const struct settings *settings, const char *sandbox, uint64_t number) {
    const struct option_group *const *harmless =
        OPTIONS(GROUP(NULL, {.name = "user"}, {.name = "tty"}), &settings_reporting, &settings_quiet);
    const char *stray = options_find_stray(harmless, &settings->given);
    if (stray) {
        struct error err;
        error_format(&err, EINVAL, "--%s cannot change the shell that is running", stray);
        error_format_remedy(&err, "add --new for another shell");
        return say_failure(&err);
    }
    struct phrase job = phrase_of_count(number);
    return tether_run(settings, TETHER_OLD_SHELL, sandbox,
                      (struct request){"GET",
                                       JOB "/output",
                                       {sandbox, job.text},
                                       .query = {{"follow", "true"}, {"replay", REPLAY_BYTES}}});
}

int lasting_shell_run(struct settings *settings, const char *sandbox, const char *const *argv) {
    /* A script ends its shell with its input, so it gets one of its own. */
    bool lasts = isatty(STDIN_FILENO);
    struct error err;
    uint64_t number = 0;
    if (settings_complete(settings, &err) < 0 ||
        (lasts && !settings->remote.new_shell && find_shell(sandbox, settings->job.user, &number, &err) < 0))
        return say_failure(&err);
    return number ? rejoin_shell(settings, sandbox, number) : start_shell(settings, sandbox, argv, lasts);
}
