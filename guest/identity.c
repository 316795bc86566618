#include "guest/identity.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>

/* A file of the image, covered by one in memory. Changing it waits for no disk, and leaves nothing there. */
struct name_file {
    const char *path, *cover;
    int fd;
    size_t len;
};

static struct name_file hostname_file = {"/etc/hostname", "/run/kiln-hostname", .fd = -1};
static struct name_file machine_id_file = {"/etc/machine-id", "/run/kiln-machine-id", .fd = -1};

static int cover(const struct name_file *file) {
    AUTO_CLOSE int fd = open(file->cover, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    mkdir("/etc", 0755);
    mknod(file->path, S_IFREG | 0644, 0);
    return fd < 0 || mount(file->cover, file->path, NULL, MS_BIND, NULL) < 0 ? -1 : take_fd(&fd);
}

static void set_name_file(struct name_file *file, const char *name) {
    char line[128];
    size_t len = (size_t)snprintf(line, sizeof line, "%.126s\n", name);
    if (file->fd < 0) file->fd = cover(file);
    if (file->fd < 0 || pwrite(file->fd, line, len, 0) < 0 ||
        (len < file->len && ftruncate(file->fd, (off_t)len) < 0))
        fprintf(stderr, "kiln-init: set %s: %m\n", file->path);
    file->len = len;
}

static void add_entropy(struct bytes entropy) {
    struct {
        int bits, len;
        uint8_t bytes[64];
    } pool = {.len = (int)MIN(entropy.len, sizeof pool.bytes)};
    pool.bits = pool.len * 8;
    memcpy(pool.bytes, entropy.data, (size_t)pool.len);

    /* Held, so that no job can take it away before a copy needs it. */
    static int fd = -1;
    if (fd < 0) fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (fd >= 0 && ioctl(fd, RNDADDENTROPY, &pool) == 0) ioctl(fd, RNDRESEEDCRNG);
}

void identity_adopt(const struct hello *hello) {
    struct timespec now = {(time_t)(hello->time_ns / 1000000000), (long)(hello->time_ns % 1000000000)};
    if (hello->time_ns) clock_settime(CLOCK_REALTIME, &now);
    if (hello->entropy.len) add_entropy(hello->entropy);
    if (hello->hostname[0] && sethostname(hello->hostname, strlen(hello->hostname)) < 0)
        perror("kiln-init: set the host name");
    if (hello->hostname[0]) set_name_file(&hostname_file, hello->hostname);
    if (hello->machine_id[0]) set_name_file(&machine_id_file, hello->machine_id);
}
