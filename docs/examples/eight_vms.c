/* Drives eight microVMs from one libuv loop: each adds up a slice of the numbers below 8,000,000.
 *
 *   cc eight_vms.c $(PKG_CONFIG_PATH=path/to/kiln/build pkg-config --cflags --libs kiln) -o eight_vms
 */
#include <kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum { VMS = 8, SLICE = 1000000 };

struct slice {
    int index;
    kiln_sandbox *sandbox;
    char output[32];
    size_t output_len;
    long long sum; /* -1 until it is known */
};

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job;
    struct slice *slice = data;
    if (from != KILN_STDOUT) return;
    /* max_output_bytes keeps this within the buffer, whatever the guest sends. */
    memcpy(slice->output + slice->output_len, bytes, len);
    slice->output_len += len;
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct slice *slice = data;
    if (result->exit_code == 0) {
        slice->sum = strtoll(slice->output, NULL, 10);
        printf("VM %d (%s): %lld\n", slice->index, kiln_sandbox_id(slice->sandbox), slice->sum);
    } else {
        fprintf(stderr, "VM %d: status %d. %s\n", slice->index, result->exit_code,
                result->error ? result->error->message : "");
    }
    kiln_sandbox_kill(slice->sandbox);
}

static int start(kiln_broker *broker, struct slice *slice, kiln_error *err) {
    char code[64];
    snprintf(code, sizeof code, "print(sum(range(%d, %d)))", slice->index * SLICE,
             (slice->index + 1) * SLICE);
    struct kiln_sandbox_options sandbox = {.size = sizeof sandbox, .memory_bytes = 256 << 20};
    struct kiln_job_options job = {
        .size = sizeof job,
        .argv = (const char *const[]){"python3", "-c", code, NULL},
        .timeout_ms = 300000,
        .max_output_bytes = sizeof slice->output - 1,
        .on_output = on_output,
        .on_done = on_done,
        .data = slice,
    };
    /* The job is queued now, and starts when its VM has booted. */
    if (kiln_sandbox_create(broker, &sandbox, &slice->sandbox, err) < 0) return -1;
    return kiln_job_start(slice->sandbox, &job, NULL, err);
}

int main(void) {
    uv_loop_t *loop = uv_default_loop();
    kiln_broker *broker = NULL;
    kiln_error err;
    struct slice slices[VMS];
    bool started =
        kiln_broker_open(loop, NULL, &broker, &err) == 0 && kiln_image_prepare(broker, NULL, 2, &err) == 0;
    for (int i = 0; i < VMS; i++) {
        slices[i] = (struct slice){.index = i, .sum = -1};
        started = started && start(broker, &slices[i], &err) == 0;
    }
    if (started)
        uv_run(loop, UV_RUN_DEFAULT); /* returns when the last VM has gone */
    else
        fprintf(stderr, "%s\n%s\n", err.message, err.remedy);

    kiln_broker_close(broker);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);

    long long total = 0;
    for (int i = 0; i < VMS; i++) {
        if (slices[i].sum < 0) return 1;
        total += slices[i].sum;
    }
    printf("total: %lld\n", total);
    return 0;
}
