/* The server's settings. Each is an option of `kiln serve`, and under the same name a line of kiln.conf. */
#pragma once

#include "host/cli/precheck.h"

extern const struct option_group server_listening, server_sandboxes, server_templates, server_capacity,
    server_requests, server_audit;

#define SERVER_OPTIONS                                                                             \
    &server_listening, &server_sandboxes, &server_templates, &settings_precheck, &server_capacity, \
        &server_requests, &server_audit
