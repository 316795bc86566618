/* What the options of the operator's commands set: `kiln serve`, `env`, `key` and `audit`. */
#pragma once

#include "host/api/api.h"
#include "host/cli/options.h"
#include "host/store/audit.h"
#include "host/store/budgets.h"

#define USUAL_TEMPLATES "base,code-interpreter"
#define MOST_DOMAIN_BYTES 200 /* which leaves room for "<port>-<id>." */

struct operator_choices {
    const char *config, *url, *templates, *bridges, *devices;
    const char *log_format, *on_stop, *day;
    uint64_t drain_ms;
    bool only_checks;
    struct api_options api;
    struct template_terms template;

    uint64_t wait_ms;
    bool saves_key, is_local;
    double limits[MEASURE_COUNT]; /* of those that were given; below 0 for none */
    struct audit_query query;
    uint64_t output_of;
};
