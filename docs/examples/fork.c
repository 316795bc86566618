/* Starts Python once, forks its sandbox, and asks each copy of the live process a different question. */
#include <kiln.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

enum { COPIES = 3 };

static const char program[] = "squares = [n * n for n in range(100_000)]\n"
                              "print('ready', flush=True)\n"
                              "n = int(input())\n"
                              "print(f'square of {n}: {squares[n]}')";

static kiln_sandbox *source;
static uint64_t python_id;
static int asked, answered, ended;

static void complain(const kiln_error *err) {
    fprintf(stderr, "%s\n%s\n", err->message, err->remedy);
}

static void on_answer(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)data;
    fwrite(bytes, 1, len, from == KILN_STDOUT ? stdout : stderr);
}

static void on_answered(kiln_job *job, const struct kiln_result *result, void *copy) {
    (void)job;
    answered += result->exit_code == 0;
    kiln_sandbox_kill(copy);
}

static void on_copy_ready(kiln_sandbox *copy, void *data) {
    (void)data;
    struct kiln_job_options options = {sizeof options, .on_output = on_answer, .on_done = on_answered,
                                       .data = copy};
    kiln_job *python;
    kiln_error err;
    if (kiln_job_adopt(copy, python_id, &options, &python, &err) < 0) {
        complain(&err);
        kiln_sandbox_kill(copy);
        return;
    }
    char question[16];
    snprintf(question, sizeof question, "%d\n", 100 * ++asked);
    kiln_job_write(python, question, strlen(question));
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)data;
    if (end->error) complain(end->error);
    if (sandbox == source)
        source = NULL;
    else if (++ended == COPIES && source)
        kiln_sandbox_kill(source);
}

static void on_python_output(kiln_job *python, enum kiln_output from, const void *bytes, size_t len,
                             void *data) {
    (void)from, (void)data;
    if (python_id || !memchr(bytes, '\n', len)) return;
    python_id = kiln_job_id(python);
    struct kiln_sandbox_options options = {sizeof options, .on_ready = on_copy_ready, .on_end = on_end};
    kiln_error err;
    if (kiln_sandbox_fork(source, &options, COPIES, NULL, &err) == 0) return;
    complain(&err);
    kiln_sandbox_kill(source);
}

int main(void) {
    struct kiln_sandbox_options sandbox = {sizeof sandbox, .on_end = on_end};
    struct kiln_job_options python = {sizeof python, (const char *const[]){"python3", "-c", program, NULL},
                                      .flags = KILN_JOB_INPUT, .on_output = on_python_output};
    kiln_broker *broker = NULL;
    kiln_error err;
    if (kiln_broker_open(uv_default_loop(), NULL, &broker, &err) < 0 ||
        kiln_image_prepare(broker, NULL, 2, &err) < 0 ||
        kiln_sandbox_create(broker, &sandbox, &source, &err) < 0 ||
        kiln_job_start(source, &python, NULL, &err) < 0) {
        complain(&err);
        if (source) kiln_sandbox_kill(source);
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    kiln_broker_close(broker);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return answered == COPIES ? 0 : 1;
}
