#include "host/keeper/storage.h"

#include "host/keeper/arguments.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define PAGE_BYTES (4 * KIB)

int storage_ram(uint64_t bytes, struct error *err) {
    /* Sealed, so that neither the VMM nor the device can grow it, or shrink it under the other's mapping. */
    AUTO_CLOSE int fd = memfd_create("kiln-ram", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_errno(err, "make the guest's memory");
    return take_fd(&fd);
}

void storage_empty(int fd) {
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, lseek(fd, 0, SEEK_END));
}

/* No journal, checksums or backups: the disk is written out before a snapshot, and otherwise dies with its
 * VM. */
int storage_format(int fd, struct error *err) {
    char mke2fs[PATH_MAX], disk[48];
    if (program_find(&mke2fs_program, mke2fs, err) < 0) return -1;
    snprintf(disk, sizeof disk, "/proc/%d/fd/%d", getpid(), fd);
    struct arguments args = {0};
    ARGUMENTS_ADD(&args, mke2fs, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "8192", "-m",
                  "0");
    ARGUMENTS_ADD(&args, "-O",
                  "none,extent,huge_file,large_file,flex_bg,uninit_bg,sparse_super,sparse_super2");
    ARGUMENTS_ADD(&args, "-O", "dir_index,dir_nlink,filetype,extra_isize,ext_attr");
    ARGUMENTS_ADD(&args, "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0,root_owner=0:0", disk);
    char output[512];
    if (program_capture(args.argv, output, sizeof output, err) == 0) return 0;
    error_format_context(err, "format the sandbox's disk");
    return error_remedy(err, "check that the file system of KILN_HOME has free space");
}

int storage_disk(int folder_fd, uint64_t bytes, struct error *err) {
    /* Open to all, as the VMM opens it anew under the jail's user; only a descriptor leads to it. */
    AUTO_CLOSE int fd = openat(folder_fd, "disk", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(folder_fd, "disk", 0) < 0 || fchmod(fd, 0666) < 0 ||
        ftruncate(fd, (off_t)bytes) < 0)
        return error_errno(err, "make the sandbox's disk");
    return take_fd(&fd);
}

int storage_scratch(struct error *err) {
    int fd = memfd_create("kiln-scratch", MFD_CLOEXEC);
    return fd < 0 ? error_errno(err, "make a file in memory") : fd;
}

int storage_move_state(int from, int to, struct error *err) {
    off_t len = lseek(from, 0, SEEK_END);
    if (len > (off_t)MAX_STATE_BYTES) return error_set(err, EPROTO, "the devices' state is over its limit");
    if (sendfile(to, from, &(off_t){0}, (size_t)len) != len || ftruncate(from, 0) < 0)
        return error_errno(err, "copy the devices' state");
    return 0;
}

int storage_copy_pages(int from, int to, uint64_t offset, uint64_t len, struct error *err) {
    static const uint8_t zeros[PAGE_BYTES];
    uint8_t pages[64 * PAGE_BYTES];
    for (uint64_t done = 0; done < len; done += sizeof pages) {
        if (pread(from, pages, sizeof pages, (off_t)done) != sizeof pages)
            return error_set(err, EPROTO, "the VMM wrote less of the guest's memory than it was asked to");
        for (size_t at = 0; at < sizeof pages; at += PAGE_BYTES)
            if (memcmp(pages + at, zeros, PAGE_BYTES) != 0 &&
                pwrite(to, pages + at, PAGE_BYTES, (off_t)(offset + done + at)) != PAGE_BYTES)
                return error_errno(err, "copy the guest's memory");
    }
    return 0;
}

static int pad_to_word(int fd) {
    return write_all(fd, "\0\0\0", (size_t)(-lseek(fd, 0, SEEK_CUR) & 3));
}

/* The "newc" format: inode, mode, owner, group, links, time, size, four device numbers, name size, check. */
static int write_cpio_header(int fd, const char *name, unsigned mode, unsigned size) {
    if (pad_to_word(fd) < 0) return -1;
    if (dprintf(fd, "070701%08x%08x%08x%08x%08x%08x%08x%032x%08zx%08x%s%c", 0, mode, 0, 0, 1, 0, size, 0,
                strlen(name) + 1, 0, name, '\0') < 0)
        return -1;
    return pad_to_word(fd);
}

/* The kernel unpacks one archive after another. */
int storage_initramfs(const struct plan *plan, struct error *err) {
    struct stat status;
    AUTO_CLOSE int init_fd = open(plan->init, O_RDONLY | O_CLOEXEC);
    if (init_fd < 0 || fstat(init_fd, &status) < 0) return error_errno(err, "open %s", plan->init);
    AUTO_CLOSE int modules_fd = open(plan->modules, O_RDONLY | O_CLOEXEC);
    if (modules_fd < 0) return error_errno(err, "open %s", plan->modules);

    AUTO_CLOSE int fd = memfd_create("kiln-initramfs", MFD_CLOEXEC);
    if (fd < 0 || copy_all(modules_fd, fd) < 0 ||
        write_cpio_header(fd, "init", S_IFREG | 0755, (unsigned)status.st_size) < 0 ||
        copy_all(init_fd, fd) < 0 || write_cpio_header(fd, "TRAILER!!!", 0, 0) < 0)
        return error_errno(err, "make the initramfs");
    return take_fd(&fd);
}
