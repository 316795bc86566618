/* For each setting that keeps kiln from working, the doctor names the command that changes it. */
#include "host/broker/namespaces.h"
#include "host/vmm/kvm.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define RESTRICTION "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
#define ADAS_RANGE "ada:100000:65536\n"

/* The root folder of a made-up machine. */
static char root[PATH_MAX];
static int root_fd;

static int make_root(void **state) {
    (void)state;
    text_format(root, sizeof root, "%s/kiln-doctor-XXXXXX", P_tmpdir);
    root_fd = mkdtemp(root) ? open(root, O_PATH | O_CLOEXEC) : -1;
    return root_fd < 0 ? -1 : 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    close(root_fd);
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text) {
    char path[PATH_MAX];
    assert_int_equal(text_format(path, sizeof path, "%s/%s", root, name), 0);
    assert_int_equal(make_parent_folders(path, 0700), 0);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_int_equal(write_all(fd, text, strlen(text)), 0);
}

static void expect_remedy(const struct error *err, const char *words) {
    if (!strstr(err->remedy, words)) fail_msg("'%s' is not in '%s'", words, err->remedy);
}

static void expect_jail_remedy(const char *words) {
    struct error err = {0};
    namespaces_name_remedy(root_fd, "/opt/libexec/kiln", &err);
    expect_remedy(&err, words);
}

static void expect_ids_remedy(const char *words) {
    struct error err = {0};
    assert_int_equal(namespaces_check_ids(root_fd, "ada", &err), -1);
    expect_remedy(&err, words);
}

static void expect_kvm_remedy(struct kvm_access access, const char *words) {
    struct error err = {0};
    kvm_name_remedy(&access, &err);
    expect_remedy(&err, words);
}

static void apparmors_restriction_is_met_with_this_installations_profile(void **state) {
    (void)state;
    put(RESTRICTION, "1\n");
    expect_jail_remedy("`sudo /opt/libexec/kiln/apparmor load`");
}

static void apparmor_is_not_blamed_where_it_restricts_nothing(void **state) {
    (void)state;
    expect_jail_remedy("--privileged");
    put(RESTRICTION, "0\n");
    expect_jail_remedy("--privileged");
}

static void namespaces_that_are_off_altogether_come_before_apparmor(void **state) {
    (void)state;
    put(RESTRICTION, "1\n");
    put("proc/sys/kernel/unprivileged_userns_clone", "0\n");
    expect_jail_remedy("`sudo sysctl kernel.unprivileged_userns_clone=1`");
    put("proc/sys/user/max_user_namespaces", "0\n");
    expect_jail_remedy("`sudo sysctl user.max_user_namespaces=15000`");
}

static void user_with_both_ranges_can_build(void **state) {
    (void)state;
    put("etc/subuid", "grace:165536:65536\n" ADAS_RANGE);
    put("etc/subgid", "ada:100000:65536");
    assert_int_equal(namespaces_check_ids(root_fd, "ada", &(struct error){0}), 0);
}

static void machine_without_id_tables_gets_the_first_range(void **state) {
    (void)state;
    expect_ids_remedy("`sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 ada`");
}

static void new_range_lies_past_all_others_and_only_where_one_is_lacking(void **state) {
    (void)state;
    put("etc/subuid", ADAS_RANGE);
    put("etc/subgid", "adam:3000000000:65536\n\nnonsense\nhalf:7\nada:100000:10\n");
    expect_ids_remedy("`sudo usermod --add-subgids 3000065536-3000131071 ada`");
}

static void user_is_sent_to_the_group_that_owns_kvm(void **state) {
    (void)state;
    expect_kvm_remedy((struct kvm_access){0660, 108, "virt", false}, "`sudo usermod -aG virt $USER`");
}

static void new_member_of_the_kvm_group_is_told_to_log_in_again(void **state) {
    (void)state;
    expect_kvm_remedy((struct kvm_access){0660, 108, "kvm", true}, "log in again, or run `newgrp kvm`");
}

static void kvm_that_no_group_can_use_is_given_one(void **state) {
    (void)state;
    const char *command = "sudo chgrp kvm /dev/kvm && sudo chmod 660 /dev/kvm && sudo usermod -aG kvm $USER`";
    expect_kvm_remedy((struct kvm_access){0660, 0, "root", false}, command);
    expect_kvm_remedy((struct kvm_access){0640, 108, "kvm", true}, command);
}

static void nameless_kvm_group_is_given_by_number(void **state) {
    (void)state;
    expect_kvm_remedy((struct kvm_access){0660, 993, NULL, false}, "`--group-add 993`");
}

#define ON_MADE_UP_MACHINE(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_MADE_UP_MACHINE(apparmors_restriction_is_met_with_this_installations_profile),
        ON_MADE_UP_MACHINE(apparmor_is_not_blamed_where_it_restricts_nothing),
        ON_MADE_UP_MACHINE(namespaces_that_are_off_altogether_come_before_apparmor),
        ON_MADE_UP_MACHINE(user_with_both_ranges_can_build),
        ON_MADE_UP_MACHINE(machine_without_id_tables_gets_the_first_range),
        ON_MADE_UP_MACHINE(new_range_lies_past_all_others_and_only_where_one_is_lacking),
        cmocka_unit_test(user_is_sent_to_the_group_that_owns_kvm),
        cmocka_unit_test(new_member_of_the_kvm_group_is_told_to_log_in_again),
        cmocka_unit_test(kvm_that_no_group_can_use_is_given_one),
        cmocka_unit_test(nameless_kvm_group_is_given_by_number),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
