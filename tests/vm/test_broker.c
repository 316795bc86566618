/* A broker finds its folders, checks the machine, and refuses bad options before anything starts. */
#include "tests/support/rig.h"

#include "protocol/base/cleanup.h"

#define CREATE_WITH(...)                                                                                  \
    kiln_sandbox_create(rig.broker,                                                                       \
                        &(struct kiln_sandbox_options){sizeof(struct kiln_sandbox_options), __VA_ARGS__}, \
                        NULL, &err)

static void reopen_broker(struct kiln_broker_options options) {
    options.size = OR_DEFAULT(options.size, sizeof options);
    kiln_broker_close(TAKE(rig.broker));
    assert_int_equal(kiln_broker_open(&rig.loop, &options, &rig.broker, NULL), 0);
}

static void assert_is_here(const char *path, const char *name) {
    char expected[2 * PATH_MAX], here[PATH_MAX];
    snprintf(expected, sizeof expected, "%s/%s", getcwd(here, sizeof here), name);
    assert_string_equal(path, expected);
}

static void the_library_names_its_version_and_each_reason(void **state) {
    (void)state;
    assert_string_equal(kiln_version(), KILN_VERSION);
    const char *const *names = LIST("exited", "signaled", "timeout", "out_of_memory", "vm_lost", "cpu_time",
                                    "output_limit", "lifetime", "cancelled", "failed", "unknown");
    for (enum kiln_reason reason = KILN_EXITED; names[reason]; reason++)
        assert_string_equal(kiln_reason_name(reason), names[reason]);
}

static void folders_come_from_the_options_else_the_environment(void **state) {
    (void)state;
    assert_is_here(kiln_broker_home(rig.broker), "home");
    reopen_broker((struct kiln_broker_options){.home = "h", .images = "i", .helpers = "/opt/helpers"});
    assert_is_here(kiln_broker_home(rig.broker), "h");
    assert_is_here(kiln_broker_images(rig.broker), "i");
    assert_string_equal(kiln_broker_helpers(rig.broker), "/opt/helpers");
}

static void a_broker_without_sandboxes_does_not_keep_the_loop_running(void **state) {
    (void)state;
    uv_loop_t loop;
    kiln_broker *broker;
    assert_int_equal(uv_loop_init(&loop), 0);
    assert_int_equal(kiln_broker_open(&loop, NULL, &broker, NULL), 0);
    assert_int_equal(uv_run(&loop, UV_RUN_NOWAIT), 0);
    kiln_broker_close(broker);
    assert_int_equal(uv_run(&loop, UV_RUN_DEFAULT), 0);
    assert_int_equal(uv_loop_close(&loop), 0);
}

static void older_options_take_defaults_for_what_they_lack(void **state) {
    (void)state;
    reopen_broker((struct kiln_broker_options){
        .size = offsetof(struct kiln_broker_options, images), .home = "old", .images = "unread"});
    assert_is_here(kiln_broker_home(rig.broker), "old");
    assert_string_equal(kiln_broker_images(rig.broker), getenv("KILN_IMAGES"));
}

static void assert_every_call_refuses(const void *options, int code) {
    kiln_broker *broker;
    assert_refused(kiln_broker_open(&rig.loop, options, &broker, &err), code);
    assert_refused(kiln_sandbox_create(rig.broker, options, NULL, &err), code);
    assert_refused(kiln_job_start(rig.box->sandbox, options, NULL, &err), code);
    assert_refused(kiln_file_stat(rig.box->sandbox, options, NULL, &err), code);
    assert_refused(kiln_stats_watch(rig.box->sandbox, options, NULL, &err), code);
}

static void newer_options_pass_only_if_what_is_unknown_is_zero(void **state) {
    (void)state;
    CREATE();
    size_t options[64] = {sizeof options};
    assert_int_equal(kiln_stats_watch(rig.box->sandbox, (const void *)options, NULL, NULL), 0);
    options[COUNT_OF(options) - 1] = 1;
    assert_every_call_refuses(options, ENOTSUP);
}

static void options_without_a_size_are_refused(void **state) {
    (void)state;
    CREATE();
    assert_every_call_refuses((size_t[64]){0}, EINVAL);
    assert_every_call_refuses((size_t[64]){13}, EINVAL);
    assert_every_call_refuses((size_t[64]){SIZE_MAX - 7}, EINVAL);
}

static void a_bad_sandbox_is_refused_before_anything_starts(void **state) {
    (void)state;
    assert_refused(CREATE_WITH(.image = "missing"), ENOENT);
    assert_refused(CREATE_WITH(.image = "../images/base"), EINVAL);
    assert_refused(CREATE_WITH(.backend = "qem"), EINVAL);
    assert_refused(CREATE_WITH(.cpus = 1000), EINVAL);
    assert_refused(CREATE_WITH(.memory_bytes = 512), EINVAL);
    assert_refused(CREATE_WITH(.memory_bytes = UINT64_MAX), EINVAL);
    assert_refused(CREATE_WITH(.disk_bytes = MIB), EINVAL);
    assert_refused(CREATE_WITH(.disk_bytes_per_s = 1), EINVAL);
    assert_refused(CREATE_WITH(.disk_ops_per_s = 1), EINVAL);
    assert_refused(CREATE_WITH(.lifetime_ms = UINT64_MAX), EINVAL);
    assert_refused(CREATE_WITH(.grace_ms = UINT64_MAX), EINVAL);
    assert_refused(CREATE_WITH(.silence_ms = UINT64_MAX), EINVAL);
    assert_refused(CREATE_WITH(.compression = KILN_COMPRESS_ALWAYS + 1), EINVAL);
    assert_int_equal(kiln_sandbox_create(rig.broker, &(struct kiln_sandbox_options){0}, NULL, NULL), -1);
    assert_int_equal(count_descendants(), 0);
}

static void a_closing_broker_takes_no_sandbox(void **state) {
    (void)state;
    CREATE();
    kiln_broker *closing = TAKE(rig.broker);
    kiln_broker_close(closing);
    assert_refused(kiln_sandbox_create(closing, NULL, NULL, &err), ESHUTDOWN);
    assert_box_ends(rig.box, KILN_CANCELLED, 0);
}

static void a_cgroup_that_cannot_be_used_fails_the_sandbox(void **state) {
    (void)state;
    reopen_broker((struct kiln_broker_options){.cgroup = "no-such-cgroup"});
    assert_box_ends(CREATE(), KILN_FAILED, ENOENT);
    assert_contains(rig.box->error.message, "no-such-cgroup");
}

static void an_image_sets_the_defaults_of_its_sandboxes_and_jobs(void **state) {
    (void)state;
    on_host("mkdir -p own/custom && ln -s \"$KILN_IMAGES\"/.kernels own && "
            "ln -s \"$KILN_IMAGES\"/base/root.img own/custom && "
            "echo '{\"format\": 1, \"user\": \"nobody\", \"workdir\": \"/srv\", \"env\": [\"A=image\", "
            "\"B=image\"],"
            " \"cpus\": 2}' >own/custom/image.json");
    reopen_broker((struct kiln_broker_options){.images = "own"});
    CREATE(.image = "custom");
    assert_prints(START("echo $USER $PWD $A $B $(nproc)", .env = LIST("B=job")), "nobody /srv image job 2\n");
}

static void prepare_accepts_a_built_image_and_refuses_one_without_a_recipe(void **state) {
    (void)state;
    assert_int_equal(kiln_image_prepare(rig.broker, NULL, -1, NULL), 0);
    assert_refused(kiln_image_prepare(rig.broker, "missing", -1, &err), ENOENT);
}

static char findings[4 * KIB];

static void note_finding(const struct kiln_finding *finding, void *data) {
    size_t len = strlen(data);
    snprintf((char *)data + len, sizeof findings - len, "%s %s%s\n", finding->subject,
             LIST("healthy", "degraded", "broken")[finding->health],
             finding->remedy[0] ? ", with a remedy" : "");
}

static enum kiln_health diagnose(void) {
    findings[0] = '\0';
    return kiln_broker_diagnose(rig.broker, note_finding, findings);
}

static void diagnose_boots_a_vm_and_says_whether_kvm_works(void **state) {
    (void)state;
    assert_int_not_equal(diagnose(), KILN_BROKEN);
    assert_contains(findings, "jail healthy\n");
    assert_contains(findings, "boot healthy\n");
    bool uses_kvm = strcmp(kiln_sandbox_backend(CREATE()->sandbox), "qemu-kvm") == 0;
    assert_contains(findings, uses_kvm ? "kvm healthy\n" : "kvm degraded, with a remedy\n");

    struct kiln_sandbox_options only_kvm = {sizeof only_kvm, .backend = "qemu-kvm"};
    assert_int_equal(kiln_sandbox_create(rig.broker, &only_kvm, NULL, NULL), uses_kvm ? 0 : -1);
}

static void missing_helpers_are_diagnosed_and_refused(void **state) {
    (void)state;
    reopen_broker((struct kiln_broker_options){.helpers = "nowhere"});
    assert_int_equal(diagnose(), KILN_BROKEN);
    assert_contains(findings, "helpers broken, with a remedy\n");
    assert_refused(CREATE_WITH(.image = "base"), ENOENT);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(the_library_names_its_version_and_each_reason),
        TEST(folders_come_from_the_options_else_the_environment),
        TEST(a_broker_without_sandboxes_does_not_keep_the_loop_running),
        TEST(older_options_take_defaults_for_what_they_lack),
        TEST(newer_options_pass_only_if_what_is_unknown_is_zero),
        TEST(options_without_a_size_are_refused),
        TEST(a_bad_sandbox_is_refused_before_anything_starts),
        TEST(a_closing_broker_takes_no_sandbox),
        TEST(a_cgroup_that_cannot_be_used_fails_the_sandbox),
        TEST(an_image_sets_the_defaults_of_its_sandboxes_and_jobs),
        TEST(prepare_accepts_a_built_image_and_refuses_one_without_a_recipe),
        TEST(diagnose_boots_a_vm_and_says_whether_kvm_works),
        TEST(missing_helpers_are_diagnosed_and_refused),
    };
    return RUN_TESTS(tests, argv);
}
