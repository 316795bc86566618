/* Maps guest RAM and translates addresses into it. */
#include "host/vsock/ram.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool fits(uint64_t start, uint64_t len, uint64_t limit) {
    return start <= limit && len <= limit - start;
}

/* Touching a mapping beyond the end of its file raises SIGBUS, so only a length that cannot fall will do. */
static int sealed_length(int fd, size_t *len, struct error *err) {
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return error_set(err, EPROTO, "guest RAM is not a memfd sealed against shrinking");

    /* glibc's fstat uses a system call that also takes paths, which the seccomp filter forbids. */
    struct stat status;
    if (syscall(SYS_fstat, fd, &status) < 0) return error_errno(err, "measure guest RAM");
    *len = (size_t)status.st_size;
    return 0;
}

int ram_map(struct ram *ram, const struct ram_layout *layout, int fd, struct error *err) {
    size_t file_len;
    if (sealed_length(fd, &file_len, err) < 0) return -1;
    if (!fits(layout->file_offset, layout->len, file_len))
        return error_set(err, EPROTO, "a RAM region is longer than its file");
    if (!fits(layout->guest_address, layout->len, UINT64_MAX) ||
        !fits(layout->vmm_address, layout->len, UINT64_MAX))
        return error_set(err, EPROTO, "a RAM region wraps around");

    /* Mapping the whole file costs only address space, and suits any offset and page size. */
    void *file = mmap(NULL, file_len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED) return error_errno(err, "map guest RAM");
    ram->regions[ram->count++] = (struct ram_region){*layout, file, file_len};
    return 0;
}

void ram_unmap(struct ram *ram) {
    for (size_t i = 0; i < ram->count; i++) munmap(ram->regions[i].file, ram->regions[i].file_len);
    ram->count = 0;
}

/* In both look-ups, an address below a region wraps to an offset beyond it. */

void *ram_at_guest(const struct ram *ram, uint64_t address, size_t *len) {
    for (const struct ram_region *region = ram->regions; region < ram->regions + ram->count; region++) {
        uint64_t offset = address - region->layout.guest_address;
        if (offset >= region->layout.len) continue;
        *len = MIN(*len, region->layout.len - offset);
        return region->file + region->layout.file_offset + offset;
    }
    return NULL;
}

void *ram_at_vmm(const struct ram *ram, uint64_t address, size_t len) {
    for (const struct ram_region *region = ram->regions; region < ram->regions + ram->count; region++) {
        uint64_t offset = address - region->layout.vmm_address;
        if (fits(offset, len, region->layout.len)) return region->file + region->layout.file_offset + offset;
    }
    return NULL;
}
