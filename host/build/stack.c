#include "host/build/stack.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define PIECE_BYTES (64 * MIB)

struct bench {
    struct stack stack;
};

static int add_layer(struct stack *stack, struct extent layer, struct error *err) {
    if (stack->count == STACK_MAX_LAYERS) {
        error_format(err, E2BIG, "an image may have at most %d layers", STACK_MAX_LAYERS);
        return error_remedy(err, "join some of its steps");
    }
    stack->layers[stack->count++] = layer;
    return 0;
}

/* By the magic numbers of squashfs, erofs and ext4. */
static bool is_file_system(const uint8_t head[static STACK_ALIGNMENT]) {
    return memcmp(head, "hsqs", 4) == 0 || memcmp(head + 1024, "\xe2\xe1\xf5\xe0", 4) == 0 ||
           memcmp(head + 1080, "\x53\xef", 2) == 0;
}

int stack_add_file(struct stack *stack, int fd, struct error *err) {
    struct stack_head head = {0};
    uint64_t size = (uint64_t)lseek(fd, 0, SEEK_END);
    if (pread(fd, &head, sizeof head, 0) < 0) return error_errno(err, "read its root");
    if (memcmp(head.magic, STACK_MAGIC, sizeof head.magic) != 0)
        return is_file_system((const uint8_t *)&head)
                   ? add_layer(stack, (struct extent){fd, 0, size}, err)
                   : error_set(err, ENOTSUP, "its root is not one squashfs, erofs or ext4 file system");
    for (size_t i = 0; i < head.count; i++) {
        struct stack_layer layer = head.layers[MIN(i, STACK_MAX_LAYERS - 1)];
        if (layer.offset > size || layer.size_bytes > size - layer.offset || head.count > STACK_MAX_LAYERS)
            return error_set(err, EBADMSG, "its list of layers is damaged");
        if (add_layer(stack, (struct extent){fd, layer.offset, layer.size_bytes}, err) < 0) return -1;
    }
    return 0;
}

uint64_t stack_bytes(const struct stack *stack) {
    uint64_t bytes = sizeof(struct stack_head);
    for (size_t i = 0; i < stack->count; i++) bytes += roundup(stack->layers[i].size_bytes, STACK_ALIGNMENT);
    return bytes;
}

/* Where the file system can, the copy shares the layer's blocks. */
static int copy_layer(struct extent layer, int to, uint64_t offset, struct error *err) {
    off_t from = (off_t)layer.offset, end = from + (off_t)layer.size_bytes;
    for (lseek(to, (off_t)offset, SEEK_SET); from < end;) {
        size_t len = MIN((size_t)(end - from), PIECE_BYTES);
        if (copy_file_range(layer.fd, &from, to, NULL, len, 0) <= 0 &&
            sendfile(to, layer.fd, &from, len) <= 0)
            return error_errno(err, "write the image");
        if (carry_on(err) < 0) return -1;
    }
    return 0;
}

static int write_root(struct stack *laid_out, const struct stack *stack, int fd, struct error *err) {
    struct stack_head head = {STACK_MAGIC, .count = stack->count};
    uint64_t offset = sizeof head;
    for (size_t i = 0; i < stack->count; i++) {
        struct extent layer = stack->layers[i], there = laid_out->layers[i];
        if (i >= laid_out->count || there.fd != layer.fd || there.offset != layer.offset) {
            laid_out->count = i;
            if (ftruncate(fd, (off_t)offset) < 0) return error_errno(err, "write the image");
            if (copy_layer(layer, fd, offset, err) < 0) return -1;
        }
        head.layers[i] = (struct stack_layer){offset, roundup(layer.size_bytes, STACK_ALIGNMENT)};
        offset += head.layers[i].size_bytes;
    }
    *laid_out = *stack;
    if (pwrite(fd, &head, sizeof head, 0) != sizeof head || ftruncate(fd, (off_t)offset) < 0)
        return error_errno(err, "write the image");
    return 0;
}

/* Readable by all whatever the umask, as the jail has a user of its own. */
static int open_part(const struct build *build, const char *path, int flags) {
    int fd = openat(build->work.fd, path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644);
    if (fd >= 0) fchmod(fd, 0644);
    return fd;
}

int stack_lay_out(struct build *build, const struct stack *stack, const json_t *settings, struct error *err) {
    if (build_make_work_folder(build, err) < 0) return -1;
    if (!build->bench && !(build->bench = calloc(1, sizeof *build->bench))) return error_no_memory(err);
    if (mkdirat(build->work.fd, BENCH, 0755) == 0 && fchmodat(build->work.fd, BENCH, 0755, 0) < 0)
        return error_errno(err, "write the image");
    AUTO_CLOSE int root_fd = open_part(build, BENCH "/root.img", 0),
                   settings_fd = open_part(build, BENCH "/image.json", O_TRUNC);
    if (root_fd < 0 || json_dumpfd(settings, settings_fd, JSON_INDENT(4)) < 0 ||
        dprintf(settings_fd, "\n") < 0)
        return error_errno(err, "write the image");
    return write_root(&build->bench->stack, stack, root_fd, err);
}
