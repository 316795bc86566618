#include "host/broker/volumes/format.h"

#include "host/disk/volume.h"
#include "host/keeper/arguments.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/mman.h>

#define DISK "/proc/self/fd/3"

static const struct program debugfs_program = {"debugfs", "e2fsprogs"};

static int run_on_disk(const struct program *program, const char *const *operands, int disk_fd,
                       struct error *err) {
    char path[PATH_MAX], output[512];
    if (program_find(program, path, err) < 0) return -1;
    struct arguments args = {0};
    ARGUMENTS_ADD(&args, path);
    arguments_add_all(&args, operands);
    AUTO_CLOSE int log_fd = memfd_create("kiln-output", MFD_CLOEXEC);
    if (log_fd < 0) return error_errno(err, "start %s", program->name);
    pid_t pid = program_spawn(
        &(struct spawn){args.argv, (const int[]){-1, log_fd, log_fd, disk_fd}, .fd_count = 4}, err);
    return pid < 0 ? -1 : program_collect(pid, program->name, log_fd, output, sizeof output, err);
}

/* The features are named one by one, so that the host's defaults cannot outrun the guest's kernel. A sparse
 * file reads as zeros, so neither the inodes nor the journal need clearing. */
static int make_file_system(int disk_fd, struct error *err) {
    struct arguments args = {0};
    ARGUMENTS_ADD(&args, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "8192", "-m", "0");
    ARGUMENTS_ADD(&args, "-O", "none,has_journal,extent,huge_file,large_file,flex_bg,uninit_bg,sparse_super");
    ARGUMENTS_ADD(&args, "-O", "sparse_super2,dir_index,dir_nlink,filetype,extra_isize,ext_attr");
    ARGUMENTS_ADD(&args, "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", DISK);
    return run_on_disk(&mke2fs_program, args.argv, disk_fd, err);
}

/* Sandboxes differ in their users, and programs such as git and initdb want a folder that is empty. */
static int open_to_all(int disk_fd, struct error *err) {
    static const char *const requests[] = {"rmdir lost+found", "set_inode_field / mode 040777"};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        if (run_on_disk(&debugfs_program, (const char *const[]){"-w", "-R", requests[i], DISK, NULL}, disk_fd,
                        err) < 0)
            return -1;
    return 0;
}

int volume_format_disk(int folder_fd, uint64_t size_bytes, struct error *err) {
    AUTO_CLOSE int fd = openat(folder_fd, VOLUME_DISK, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0) return error_errno(err, "make its disk");
    if (make_file_system(fd, err) < 0 || open_to_all(fd, err) < 0) return -1;
    return fsync(fd) < 0 ? error_errno(err, "write out its disk") : 0;
}
