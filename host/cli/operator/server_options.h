/* The server's settings. Each is an option of `kiln serve`, and under the same name a line of kiln.conf. */
#pragma once

#include "host/cli/precheck.h"

extern const struct option_group server_listening, server_sandboxes, server_network, server_templates,
    server_builds, server_capacity, server_requests, server_audit, server_budgets, server_monitoring,
    server_cluster;

/* 12, 0.05; in millionths. */
quantity_parser quantity_decimal;

/* Such a one fills a `struct words`, and may be given again and again. */
bool server_option_is_list(const struct option_spec *spec);

#define SERVER_OPTIONS                                                                            \
    &server_listening, &server_sandboxes, &server_network, &server_templates, &settings_precheck, \
        &server_builds, &server_capacity, &server_requests, &server_audit, &server_budgets,       \
        &server_monitoring, &server_cluster
