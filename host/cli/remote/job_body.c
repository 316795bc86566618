#include "host/cli/remote/job_body.h"

#include "host/cli/terminal.h"

void job_body_describe(struct body *body, const struct settings *settings, const char *const *argv) {
    const struct kiln_job_options *job = &settings->job;
    body_texts(body, "argv", argv);
    body_pairs(body, "env", settings->env.items);
    body_text(body, "workdir", job->workdir);
    body_text(body, "user", job->user);
    body_count(body, "timeout_ms", job->timeout_ms);
    body_count(body, "soft_timeout_ms", job->soft_timeout_ms);
    body_count(body, "soft_signal", job->soft_signal);
    body_count(body, "cpu_time_ms", job->cpu_time_ms);
    body_count(body, "max_processes", job->max_processes);
    body_count(body, "max_output_bytes", job->max_output_bytes);
    if (!settings->terminal) return;

    uint32_t rows = 24, columns = 80;
    terminal_get_size(&rows, &columns);
    body_value(body, "terminal", json_pack("{si si}", "rows", (int)rows, "columns", (int)columns));
}
