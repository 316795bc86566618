/* `kiln create`: has the server start a sandbox that outlives this command. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/sandbox_body.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static void describe(const struct settings *settings, struct body *body) {
    ask_for_lifetime(settings, body);
    body_count(body, "soft_timeout_ms", settings->job.soft_timeout_ms);
    body_flag(body, "auto_pause", settings->remote.auto_pause);
    body_flag(body, "auto_resume", settings->remote.auto_resume);
    body_flag(body, "private_ports", settings->remote.private_ports);
}

static int run_create(struct settings *settings, char **operands) {
    (void)operands;
    AUTO(body_free) struct body body = {0};
    describe(settings, &body);
    struct error err;
    json_auto_t *sandbox = NULL;
    if (sandbox_body_describe(&body, settings, &err) < 0 ||
        ask_for_room(settings, (struct request){"POST", SANDBOXES, .body = &body}, &sandbox, &err) < 0)
        return say_failure(&err);
    if (settings->json)
        show_json(sandbox);
    else
        show_line(text_at(sandbox, "id"));
    return 0;
}

static const struct option_spec create_specs[] = {
    {"soft-timeout", "TIME", "warn of each command that runs this long",
     NUMBER(job.soft_timeout_ms, quantity_ms, 0)},
    {"auto-pause", NULL, "pause it at the end of its lifetime, rather than end it", FLAG(remote.auto_pause)},
    {"auto-resume", NULL, "resume it when something calls into it", FLAG(remote.auto_resume)},
    {0},
};

static const struct option_spec port_specs[] = {
    {"private-ports", NULL, "let only those with a token or a link open its ports",
     FLAG(remote.private_ports)},
    {0},
};

const struct command command_create = {
    .path = "kiln create",
    .synonyms = SYNONYMS("new", "start"),
    .summary = "Start a sandbox that lasts, and print its id",
    .details = "It lives for 5m unless --lifetime or `kiln extend` says otherwise. This and the\n"
               "commands that take an ID need `kiln serve` to be running.\n"
               "\n"
               "Example:\n"
               "  id=$(kiln create --memory 1G --lifetime 1h)\n"
               "  kiln exec $id -- python3 -c 'print(6 * 7)'\n"
               "  kiln kill $id\n",
    .options = OPTIONS(&settings_sandbox, &settings_mounts, &settings_served,
                       &(const struct option_group){NULL, create_specs}, &settings_served_network,
                       &(const struct option_group){NULL, port_specs}, &settings_secrets, &settings_admission,
                       &settings_help, &settings_json, &settings_quiet),
    .run = run_create,
};
