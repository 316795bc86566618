/* What is said of IOMMU groups, in a sysfs that the test makes. */
#include "host/disk/folder.h"
#include "host/vmm/vfio.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#define GPU "0000:01:00.0"
#define SOUND "0000:01:00.1"
#define GROUP "sys/kernel/iommu_groups/7"

static char root[] = "/tmp/kiln-vfio-XXXXXX";

/* Puts it into the one group. `driver` may be NULL. */
static void put_in_group(const char *address, const char *driver) {
    char path[PATH_MAX], target[PATH_MAX];
    snprintf(path, sizeof path, GROUP "/devices/%s", address);
    assert_int_equal(make_folders(path, 0755), 0);
    snprintf(path, sizeof path, PCI_DEVICE_FOLDER "/iommu_group", address);
    assert_int_equal(make_parent_folders(path, 0755), 0);
    assert_true(symlink("../../../../../" GROUP, path) == 0 || errno == EEXIST);
    snprintf(path, sizeof path, PCI_DEVICE_FOLDER "/driver", address);
    snprintf(target, sizeof target, "../../drivers/%s", driver ? driver : "");
    unlink(path);
    if (driver) assert_int_equal(symlink(target, path), 0);
}

static void assert_refused(const char *allowed, const char *words) {
    struct error err;
    assert_int_equal(vfio_examine(AT_FDCWD, GPU, allowed, &err), -1);
    if (!strstr(err.message, words) && !strstr(err.remedy, words))
        fail_msg("%s; %s", err.message, err.remedy);
}

static void each_obstacle_is_named_until_the_group_can_be_had(void **state) {
    (void)state;
    assert_refused(GPU, "has no device");
    assert_int_equal(make_folders("sys/bus/pci/devices/" GPU, 0755), 0);
    assert_refused(GPU, "intel_iommu=on");
    put_in_group(GPU, "nouveau");
    put_in_group(SOUND, "snd_hda_intel");
    put_in_group("0000:00:01.0", "pcieport");
    assert_refused(GPU, GPU " is bound to nouveau");
    put_in_group(GPU, "vfio-pci");
    assert_refused(GPU, SOUND " is bound to snd_hda_intel");
    put_in_group(SOUND, "vfio-pci");
    assert_refused(GPU, SOUND " is not among those");
    assert_refused(GPU "," SOUND, "/dev/vfio/7");

    assert_int_equal(make_folders("dev/vfio", 0755) | mknod("dev/vfio/7", S_IFREG, 0), 0);
    assert_refused(GPU "," SOUND, "chgrp kvm /dev/vfio/7");
    assert_int_equal(chmod("dev/vfio/7", 0666), 0);
    assert_int_equal(vfio_examine(AT_FDCWD, GPU, "01:00.1 01:00.0", &(struct error){0}), 7);
    put_in_group(SOUND, NULL);
    assert_int_equal(vfio_examine(AT_FDCWD, GPU, GPU, &(struct error){0}), 7);
}

static int enter_root(void **state) {
    (void)state;
    return mkdtemp(root) ? chdir(root) : -1;
}

static int remove_root(void **state) {
    (void)state;
    AUTO_CLOSE int parent_fd = open("/tmp", O_PATH | O_CLOEXEC);
    folder_remove_at(parent_fd, basename(root));
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_obstacle_is_named_until_the_group_can_be_had)};
    return cmocka_run_group_tests(tests, enter_root, remove_root);
}
