/* Takes each request to its handler: finds its route and its node, checks its caller, reads its JSON, looks
 * for a repeat, and wakes its sandbox. */
#pragma once

#include "host/api/route.h"
#include "host/http/server.h"

extern const struct route e2b_sandbox_routes[], e2b_list_routes[], e2b_process_routes[], e2b_input_routes[],
    e2b_file_routes[], e2b_transfer_routes[], e2b_watch_routes[], e2b_cell_routes[], e2b_secret_routes[],
    e2b_template_routes[], e2b_build_routes[], e2b_upload_routes[], e2b_volume_routes[],
    e2b_volume_content_routes[], e2b_missing_routes[];
extern const struct route own_server_routes[], own_sandbox_routes[], own_job_routes[], own_folder_routes[];
extern const struct route own_cron_routes[], own_usage_routes[], own_monitoring_routes[];
extern const struct route mcp_routes[], port_routes[], console_routes[], node_routes[], peer_routes[];
/* These two are found by where a request is going, and not by its path. */
extern const struct route port_proxy_route, port_link_route;

/* The HTTP server's callbacks, whose `data` is the api. */
bool router_is_verbatim(const struct http_exchange *exchange, void *data);
void router_take(struct http_exchange *exchange, void *data);
void router_take_relayed(struct http_exchange *exchange, void *data); /* from another node */
