/* E2B's routes that kiln does not have. Each is refused by name, since a client takes 404 for an answer. */
#include "host/api/router.h"

const struct route e2b_missing_routes[] = {
    {NULL, "/sandboxes/*/logs", .missing = "E2B's sandbox logs; see `kiln logs` and `kiln audit`"},
    {NULL, "/v2/sandboxes/*/logs", .missing = "E2B's sandbox logs; see `kiln logs` and `kiln audit`"},
    {NULL, "/unstable/**", .missing = "E2B's unstable routes"},
    {NULL, "/default-templates", .missing = "E2B's list of templates; see /kiln/v1/status"},
    {NULL, "/teams**", .missing = "teams; see `kiln key`"},
    {NULL, "/files/compose", .missing = "the joining of files; use a command"},
    {"POST", "/process.Process/**", .dialect = UNARY, .missing = "that method of processes"},
    {"POST", "/filesystem.Filesystem/**", .dialect = UNARY, .missing = "that method of files"},
    {0},
};
