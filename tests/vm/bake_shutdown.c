/* Runs a line in a root file system, asks the guest to power off, and prints how it ended, with its console.
 */
#include <kiln.h>
#include <stdio.h>
#include <uv.h>

static void on_done(kiln_job *job, const struct kiln_result *result, void *sandbox) {
    (void)job;
    printf("job: %d\n", result->exit_code);
    kiln_sandbox_shutdown(sandbox);
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *broker) {
    (void)sandbox;
    printf("sandbox: %s\n%s", kiln_reason_name(end->reason), end->console);
    kiln_broker_close(broker);
}

int main(int argc, char **argv) {
    kiln_broker *broker;
    kiln_sandbox *sandbox;
    if (argc != 3 || kiln_broker_open(uv_default_loop(), NULL, &broker, NULL) < 0) return 1;
    struct kiln_sandbox_options options = {
        .size = sizeof options, .rootfs = argv[1], .grace_ms = 60000, .on_end = on_end, .data = broker};
    if (kiln_sandbox_create(broker, &options, &sandbox, NULL) < 0) return 1;
    struct kiln_job_options job = {.size = sizeof job,
                                   .argv = (const char *const[]){"sh", "-c", argv[2], NULL},
                                   .on_done = on_done,
                                   .data = sandbox};
    return kiln_job_start(sandbox, &job, NULL, NULL) < 0 ? 1 : uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
