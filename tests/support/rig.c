#include "tests/support/rig.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <ftw.h>
#include <sys/prctl.h>

#define TICK_MS 20

size_t __sanitizer_get_current_allocated_bytes(void);

struct vm_rig rig;

static struct {
    char folder[PATH_MAX];
    uv_timer_t tick;
    struct kiln_sandbox_options shared_options;
    struct box *shared, *boxes;
    struct run *runs;
    bool may_call_back;
    /* Kept for later, as an assertion would jump out of the library. */
    const char *broken_rule;
} own;

/* ---- Waiting ---- */

static void on_tick(uv_timer_t *tick) {
    uv_stop(tick->loop);
}

void rig_turn(uint64_t deadline_ms, const char *awaited) {
    if (monotonic_ms() > deadline_ms) fail_msg("waited in vain for %s", awaited);
    own.may_call_back = true;
    uv_run(&rig.loop, UV_RUN_ONCE);
    own.may_call_back = false;
    const char *rule = TAKE(own.broken_rule);
    if (rule) fail_msg("broken rule: %s", rule);
}

void wait_ms(uint64_t ms) {
    uint64_t end_ms = monotonic_ms() + ms;
    WAIT_UNTIL(monotonic_ms() >= end_ms);
}

void wait_for_output(const struct run *run, const char *part) {
    uint64_t end_ms = monotonic_ms() + PATIENCE_MS / 2;
    WAIT_UNTIL(strstr(run->out.text, part) || !run->job || monotonic_ms() >= end_ms);
    assert_contains(run->out.text, part);
}

static void require(bool holds, const char *rule) {
    if (!holds) own.broken_rule = rule;
}

#define CALL_HOOK(hook, subject)                                           \
    do {                                                                   \
        bool was_allowed = own.may_call_back;                              \
        require(was_allowed, "no callback comes from inside a kiln call"); \
        own.may_call_back = false;                                         \
        if (hook) (hook)(subject);                                         \
        own.may_call_back = was_allowed;                                   \
    } while (0)

/* ---- Sandboxes ---- */

static void on_ready(kiln_sandbox *sandbox, void *data) {
    struct box *box = data;
    require(sandbox == box->sandbox && !box->is_ready, "on_ready comes once, before on_end");
    box->is_ready = true;
    CALL_HOOK(box->hook, box);
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    struct box *box = data;
    require(sandbox == box->sandbox, "on_end comes once");
    require(!box->save.is_under_way, "a save or resume calls back before on_end");
    require(box->live_runs == 0, "a sandbox's jobs are all done before its on_end");
    box->reason = end->reason;
    if (end->error) box->error = *end->error;
    box->console = strdup(end->console);
    CALL_HOOK(box->hook, box);
    box->sandbox = NULL;
}

static void add_box_callbacks(struct kiln_sandbox_options *options, struct box *box) {
    options->size = sizeof *options;
    options->on_ready = on_ready;
    options->on_end = on_end;
    options->data = box;
}

/* With an id, it is adopted. */
static struct box *box_new(const char *id, struct kiln_sandbox_options options) {
    AUTO_FREE struct box *box = calloc(1, sizeof *box);
    add_box_callbacks(&options, box);
    kiln_error err;
    if ((id ? kiln_sandbox_adopt(rig.broker, id, &options, &box->sandbox, &err)
            : kiln_sandbox_create(rig.broker, &options, &box->sandbox, &err)) < 0)
        fail_msg("%s; %s", err.message, err.remedy);
    return TAKE(box);
}

static void box_free(struct box *box) {
    if (box) free(box->console);
    free(box);
}

static struct box *give_to_test(struct box *box) {
    box->next = own.boxes;
    return own.boxes = rig.box = box;
}

struct box *box_create(struct kiln_sandbox_options options) {
    return give_to_test(box_new(NULL, options));
}

struct box *box_adopt(const char *id, struct kiln_sandbox_options options) {
    return give_to_test(box_new(id, options));
}

void box_fork(struct box *source, size_t count, struct box **copies) {
    box_fork_with(source, count, copies, (struct kiln_sandbox_options){0});
}

void box_fork_with(struct box *source, size_t count, struct box **copies,
                   struct kiln_sandbox_options options) {
    kiln_sandbox *made[16];
    kiln_error err;
    add_box_callbacks(&options, NULL);
    assert_in_range(count, 1, COUNT_OF(made));
    if (kiln_sandbox_fork(source->sandbox, &options, count, made, &err) < 0) fail_msg("%s", err.message);
    for (size_t i = 0; i < count; i++) {
        copies[i] = give_to_test(calloc(1, sizeof *copies[i]));
        copies[i]->sandbox = made[i];
        kiln_sandbox_set_data(made[i], copies[i]);
    }
}

static void on_resumed(kiln_sandbox *sandbox, const kiln_error *error, void *data) {
    struct box *box = data;
    require(sandbox == box->sandbox && box->save.is_under_way,
            "a save or resume calls back once, before on_end");
    box->save.is_under_way = false;
    if (error) box->save.error = *error;
    CALL_HOOK(box->save_hook, box);
}

static void on_saved(kiln_sandbox *sandbox, const struct kiln_snapshot *snapshot, const kiln_error *error,
                     void *data) {
    struct box *box = data;
    require(!snapshot != !error, "a save gives a snapshot or an error");
    if (snapshot)
        box->save = (struct last_save){true, snapshot->has_memory, snapshot->stored_bytes, .error = {0}};
    on_resumed(sandbox, error, data);
}

static struct box *save_accepted(struct box *box, int status, const kiln_error *err) {
    if (status < 0) fail_msg("%s; %s", err->message, err->remedy);
    box->save = (struct last_save){.is_under_way = true};
    return box;
}

struct box *box_snapshot(struct box *box, const char *name) {
    kiln_error err;
    return save_accepted(box, kiln_sandbox_snapshot(box->sandbox, name, on_saved, box, &err), &err);
}

struct box *box_pause(struct box *box) {
    kiln_error err;
    return save_accepted(box, kiln_sandbox_pause(box->sandbox, on_saved, box, &err), &err);
}

struct box *box_save_disk(struct box *box, const char *name) {
    kiln_error err;
    return save_accepted(box, kiln_sandbox_save_disk(box->sandbox, name, on_saved, box, &err), &err);
}

struct box *box_resume(struct box *box, uint64_t flags) {
    kiln_error err;
    return save_accepted(box, kiln_sandbox_resume(box->sandbox, flags, on_resumed, box, &err), &err);
}

void assert_saving_ends(const struct box *box, int error_code) {
    WAIT_UNTIL(!box->save.is_under_way);
    if (box->save.error.code != error_code)
        fail_msg("expected error %d, and got %d: %s", error_code, box->save.error.code,
                 box->save.error.message);
}

struct box *take_shared_box(void) {
    rig.box = own.shared;
    current_sandbox();
    return give_to_test(TAKE(own.shared));
}

struct box *box_ready(struct box *box) {
    WAIT_UNTIL(box->is_ready || !box->sandbox);
    if (!box->is_ready) fail_msg("no boot: %s\n%s", box->error.message, box->console);
    return box;
}

kiln_sandbox *current_sandbox(void) {
    if (!rig.box) rig.box = box_ready(own.shared = box_new(NULL, own.shared_options));
    if (!rig.box->sandbox)
        fail_msg("the sandbox has ended: %s\n%s", rig.box->error.message, rig.box->console);
    return rig.box->sandbox;
}

void assert_box_ends(const struct box *box, enum kiln_reason reason, int error_code) {
    WAIT_UNTIL(!box->sandbox);
    if (box->reason != reason || box->error.code != error_code)
        fail_msg("the sandbox ended as %s with error %d: %s\n%s", kiln_reason_name(box->reason),
                 box->error.code, box->error.message, box->console);
}

/* ---- Jobs ---- */

static void note(struct run *run, const kiln_job *job, enum event event) {
    require(job == run->job, "no callback follows on_done");
    fflush(run->out.stream);
    fflush(run->err.stream);
    run->calls[event]++;
    run->pid = kiln_job_pid(job);
    CALL_HOOK(run->hooks[event], run);
}

static void on_start(kiln_job *job, void *data) {
    const struct run *run = data;
    require(!run->calls[ON_START] && !run->calls[ON_OUTPUT], "on_start comes once, before any output");
    note(data, job, ON_START);
}

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    struct run *run = data;
    struct output *output = from == KILN_STDOUT ? &run->out : &run->err;
    uint64_t offset = kiln_job_offset(job, from);
    require(offset >= output->skipped_bytes + output->len, "offsets never go back");
    output->skipped_bytes = offset - output->len;
    fwrite(bytes, 1, len, output->stream);
    note(run, job, ON_OUTPUT);
}

static void end_line_with(const struct run *run, const char *const *texts) {
    for (; *texts; texts++) fprintf(run->out.stream, " [%s]", *texts);
    fputc('\n', run->out.stream);
}

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    static const char letters[] = {
        [KILN_FILE] = 'f', [KILN_FOLDER] = 'd', [KILN_SYMLINK] = 'l', [KILN_SPECIAL] = 's'};
    struct run *run = data;
    fprintf(run->out.stream, "%c %s:%s %s%s%s", letters[entry->type], entry->owner, entry->group, entry->path,
            entry->target[0] ? " -> " : "", entry->target);
    end_line_with(run, entry->attributes);
    run->entry = *entry;
    run->entry.path = run->entry.target = run->entry.owner = run->entry.group = NULL;
    run->entry.attributes = NULL;
    note(run, job, ON_OUTPUT);
}

static void on_change(kiln_job *job, enum kiln_change change, const char *path, void *data) {
    static const char *const names[] = {[KILN_CREATED] = "created",
                                        [KILN_WRITTEN] = "written",
                                        [KILN_REMOVED] = "removed",
                                        [KILN_RENAMED] = "renamed",
                                        [KILN_ATTRIBUTES] = "attributes"};
    struct run *run = data;
    fprintf(run->out.stream, "%s %s\n", names[change], path);
    note(run, job, ON_OUTPUT);
}

static void on_changed_entry(kiln_job *job, enum kiln_change change, const char *path,
                             const struct kiln_entry *entry, void *data) {
    on_change(job, change, path, data);
    if (entry) on_entry(job, entry, data);
}

static void on_trace(kiln_job *job, const struct kiln_trace *trace, void *data) {
    static const char *const names[] = {
        [KILN_PROCESS_STARTED] = "started", [KILN_FILE_CHANGED] = "changed", [KILN_DEEDS_MISSED] = "missed"};
    struct run *run = data;
    fprintf(run->out.stream, "%s %s", names[trace->deed], trace->path);
    end_line_with(run, trace->argv);
    run->traced_pid = trace->pid;
    note(run, job, ON_OUTPUT);
}

static void on_stats(kiln_job *job, const struct kiln_stats *stats, void *data) {
    ((struct run *)data)->stats = *stats;
    note(data, job, ON_OUTPUT);
}

static void on_writable(kiln_job *job, void *data) {
    note(data, job, ON_WRITABLE);
}

static void on_soft_timeout(kiln_job *job, void *data) {
    note(data, job, ON_SOFT_TIMEOUT);
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    struct run *run = data;
    run->result = *result;
    if (result->error) run->error = *result->error;
    run->result.error = result->error ? &run->error : NULL;
    note(run, job, ON_DONE);
    run->job = NULL;
    run->box->live_runs--;
}

static struct run *run_new(void) {
    current_sandbox();
    struct run *run = calloc(1, sizeof *run);
    *run = (struct run){.box = rig.box, .next = own.runs};
    for (int i = 0; i < 2; i++) {
        struct output *output = i ? &run->err : &run->out;
        output->stream = open_memstream(&output->text, &output->len);
        fflush(output->stream);
    }
    return own.runs = run;
}

static void run_free(struct run *run) {
    fclose(run->out.stream);
    fclose(run->err.stream);
    free(run->out.text);
    free(run->err.text);
    free(run->label);
    free(run);
}

static struct run *accepted(struct run *run, int status, const kiln_error *err) {
    if (status < 0) fail_msg("the job was refused: %s", err->message);
    run->box->live_runs++;
    run->label = strdup(kiln_job_label(run->job));
    return run;
}

static void add_run_callbacks(struct kiln_job_options *options, struct run *run) {
    options->size = sizeof *options;
    options->on_start = on_start;
    options->on_output = on_output;
    options->on_writable = on_writable;
    options->on_soft_timeout = on_soft_timeout;
    options->on_done = on_done;
    options->data = run;
}

struct run *run_command(const char *script, struct kiln_job_options options) {
    const char *const *shell = LIST("sh", "-c", script);
    struct run *run = run_new();
    options.argv = script ? shell : options.argv;
    add_run_callbacks(&options, run);
    kiln_error err;
    return accepted(run, kiln_job_start(run->box->sandbox, &options, &run->job, &err), &err);
}

struct run *run_adopt(uint64_t id) {
    struct kiln_job_options options = {0};
    struct run *run = run_new();
    add_run_callbacks(&options, run);
    kiln_error err;
    return accepted(run, kiln_job_adopt(run->box->sandbox, id, &options, &run->job, &err), &err);
}

struct run *run_file_call(kiln_file_call *call, struct kiln_file_options options) {
    struct run *run = run_new();
    options.size = sizeof options;
    options.on_entry = on_entry;
    if (options.attribute_prefix)
        options.on_changed_entry = on_changed_entry;
    else
        options.on_change = on_change;
    options.on_start = on_start;
    options.on_output = on_output;
    options.on_writable = on_writable;
    options.on_done = on_done;
    options.data = run;
    kiln_error err;
    return accepted(run, call(run->box->sandbox, &options, &run->job, &err), &err);
}

struct run *run_stats(uint64_t interval_ms) {
    struct run *run = run_new();
    struct kiln_stats_options options = {sizeof options, interval_ms, on_stats, on_done, run};
    kiln_error err;
    return accepted(run, kiln_stats_watch(run->box->sandbox, &options, &run->job, &err), &err);
}

struct run *run_trace(void) {
    struct run *run = run_new();
    struct kiln_trace_options options = {sizeof options, on_start, on_trace, on_done, run};
    kiln_error err;
    return accepted(run, kiln_trace_watch(run->box->sandbox, &options, &run->job, &err), &err);
}

static void fail_with(const struct run *run, const char *expectation) {
    fail_msg("expected %s, and the job ended as %s, %d, with error %d (%s)\nstdout: %.2000s\nstderr: %.2000s",
             expectation, kiln_reason_name(run->result.reason), run->result.exit_code, run->error.code,
             run->error.message, run->out.text, run->err.text);
}

struct run *started(struct run *run) {
    WAIT_UNTIL(run->calls[ON_START] || !run->job);
    if (!run->job) fail_with(run, "it to be running");
    return run;
}

struct run *finished(struct run *run) {
    WAIT_UNTIL(!run->job);
    return run;
}

struct run *fed(struct run *run, const void *bytes, size_t len) {
    for (size_t sent = 0; run->job && sent < len;) {
        size_t calls = run->calls[ON_WRITABLE];
        sent += kiln_job_write(run->job, (const char *)bytes + sent, len - sent);
        WAIT_UNTIL(sent == len || run->calls[ON_WRITABLE] > calls || !run->job);
    }
    if (run->job) kiln_job_close_input(run->job);
    return run;
}

void type(const struct run *run, const char *text) {
    if (!run->job) fail_with(run, "it to take input");
    assert_int_equal(kiln_job_write(run->job, text, strlen(text)), strlen(text));
}

void assert_ends(struct run *run, enum kiln_reason reason, int exit_code) {
    char expectation[64];
    snprintf(expectation, sizeof expectation, "%s, %d", kiln_reason_name(reason), exit_code);
    if (finished(run)->result.reason != reason || run->result.exit_code != exit_code)
        fail_with(run, expectation);
}

void assert_succeeds(struct run *run) {
    assert_ends(run, KILN_EXITED, 0);
    assert_null(run->result.error);
}

void assert_fails(struct run *run, int error_code) {
    assert_ends(run, KILN_FAILED, 125);
    if (run->error.code != error_code) fail_with(run, strerrorname_np(error_code));
}

void assert_prints(struct run *run, const char *expected) {
    assert_succeeds(run);
    assert_string_equal(run->out.text, expected);
    assert_int_equal(run->out.len, strlen(expected));
}

uint64_t number_from(struct run *run) {
    char *end;
    uint64_t number = strtoull(finished(run)->out.text, &end, 10);
    if (end == run->out.text) fail_with(run, "a number");
    return number;
}

void assert_counts_up(const struct run *run, uint64_t first) {
    uint64_t expected = first;
    for (char *line = run->out.text; strchr(line, '\n'); line++)
        assert_int_equal(strtoull(line, &line, 10), expected++);
    assert_true(expected > first);
}

void await_processes(const char *expression, uint64_t count) {
    WAIT_UNTIL(number_from(START(NULL, .argv = LIST("pgrep", "-cxf", expression))) == count);
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("\"%s\" is not in \"%.4000s\"", part, text);
}

/* ---- The host ---- */

const char *on_host(const char *script) {
    static char output[64 * KIB];
    FILE *pipe = popen(script, "re"); /* NOLINT(cert-env33-c): a shell is what is asked for */
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    if (pclose(pipe) != 0) fail_msg("on the host, this failed: %s\n%s", script, output);
    return output;
}

const char *formatted(const char *format, ...) {
    static char texts[8][2 * KIB];
    static size_t count;
    char *out = texts[count++ % COUNT_OF(texts)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out, sizeof texts[0], format, arguments);
    va_end(arguments);
    return out;
}

const uint8_t *noise(size_t len) {
    static uint8_t bytes[8 * MIB];
    assert_in_range(len, 0, sizeof bytes);
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = 0; i < len; i++) bytes[i] = (uint8_t)(nrand48(seed) >> 16);
    return bytes;
}

uint64_t wall_clock_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

size_t heap_bytes(void) {
    return __sanitizer_get_current_allocated_bytes();
}

static bool is_descendant(pid_t pid) {
    while (pid > 1) {
        char path[32], status[512];
        snprintf(path, sizeof path, "/proc/%d/status", pid);
        read_text_at(AT_FDCWD, path, status, sizeof status);
        pid = (pid_t)text_number_after(status, "PPid:");
        if (pid == getpid()) return true;
    }
    return false;
}

/* Returns 0 after the last. */
static pid_t next_descendant(DIR *processes) {
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (is_descendant(pid)) return pid;
    }
    return 0;
}

size_t count_descriptors(void) {
    size_t count = 0;
    AUTO_CLOSEDIR DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    return count;
}

size_t count_descendants(void) {
    size_t count = 0;
    AUTO_CLOSEDIR DIR *processes = opendir("/proc");
    while (next_descendant(processes)) count++;
    return count;
}

/* It is the QEMU that holds a disk in the sandbox's folder. */
pid_t vmm_named(const char *id) {
    AUTO_CLOSEDIR DIR *processes = opendir("/proc");
    for (pid_t pid; (pid = next_descendant(processes));) {
        char script[128];
        snprintf(script, sizeof script, "cd /proc/%d && grep -q ^qemu comm && ls -l fd; true", pid);
        if (strstr(on_host(script), id)) return pid;
    }
    print_error("the sandbox has no QEMU\n");
    abort(); /* no id is safe to hand to kill */
}

pid_t vmm_of(const struct box *box) {
    return vmm_named(kiln_sandbox_id(box->sandbox));
}

/* ---- Programs ---- */

void rig_configure(const char *pattern, struct kiln_sandbox_options shared) {
    if (pattern) cmocka_set_test_filter(pattern);
    own.shared_options = shared;
}

int rig_before_all(void **state) {
    (void)state;
    /* A process that a sandbox leaves behind then stays a descendant, where it can be counted. */
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    assert_int_equal(uv_loop_init(&rig.loop), 0);
    uv_timer_init(&rig.loop, &own.tick);
    uv_timer_start(&own.tick, on_tick, TICK_MS, TICK_MS);

    /* The images stay the user's own, as they take minutes to build. */
    kiln_broker *usual;
    assert_int_equal(kiln_broker_open(&rig.loop, NULL, &usual, NULL), 0);
    setenv("KILN_IMAGES", kiln_broker_images(usual), true);
    setenv("KILN_HELPERS", kiln_broker_helpers(usual), true);
    kiln_broker_close(usual);

    umask(022);
    snprintf(own.folder, sizeof own.folder, "%s/kiln-test-XXXXXX", OR_DEFAULT(getenv("TMPDIR"), "/tmp"));
    assert_non_null(mkdtemp(own.folder));
    assert_int_equal(chdir(own.folder), 0);
    assert_int_equal(mkdir("home", 0700), 0);
    const char *templates = getenv("KILN_TEST_TEMPLATES");
    assert_int_equal(templates ? symlink(templates, "home/templates") : 0, 0);
    return setenv("KILN_HOME", "home", true);
}

int rig_before_test(void **state) {
    (void)state;
    rig.box = own.shared;
    return rig.broker ? 0 : kiln_broker_open(&rig.loop, NULL, &rig.broker, NULL);
}

int rig_after_test(void **state) {
    (void)state;
    for (struct run *run = own.runs; run; run = run->next) {
        memset(run->hooks, 0, sizeof run->hooks);
        if (run->job) kiln_job_cancel(run->job);
    }
    for (struct box *box = own.boxes; box; box = box->next) {
        box->hook = box->save_hook = NULL;
        if (box->sandbox) kiln_sandbox_kill(box->sandbox);
    }
    for (struct run *run; (run = own.runs); run_free(run)) own.runs = finished(run)->next;
    for (struct box *box; (box = own.boxes); box_free(box)) {
        WAIT_UNTIL(!box->sandbox);
        own.boxes = box->next;
    }
    if (!own.shared) kiln_broker_close(TAKE(rig.broker));
    WAIT_UNTIL(own.shared || count_descendants() == 0);
    if (!own.shared || own.shared->sandbox) return 0;
    print_error("the shared sandbox ended: %s\n%s\n", own.shared->error.message, own.shared->console);
    box_free(TAKE(own.shared));
    return -1;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int rig_after_all(void **state) {
    (void)state;
    kiln_broker_close(TAKE(rig.broker));
    WAIT_UNTIL(!own.shared || !own.shared->sandbox);
    box_free(TAKE(own.shared));
    uv_close((uv_handle_t *)&own.tick, NULL);
    WAIT_UNTIL(!uv_loop_alive(&rig.loop));
    assert_int_equal(uv_loop_close(&rig.loop), 0);
    assert_int_equal(count_descendants(), 0);
    return nftw(own.folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}
