#include "guest/identity.h"

#include "guest/cover.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>

static struct cover hostname_file = COVER("/etc/hostname", "hostname");
static struct cover machine_id_file = COVER("/etc/machine-id", "machine-id");
static struct cover hosts_file = COVER("/etc/hosts", "hosts");

/* An image that was made for containers expects to be given this file. */
static void name_loopback(const char *hostname) {
    static bool has_own;
    struct stat own;
    char text[160];
    has_own = has_own || (hosts_file.fd < 0 && stat(hosts_file.path, &own) == 0 && own.st_size > 0);
    if (has_own) return;
    snprintf(text, sizeof text, "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 %.64s", hostname);
    cover_set(&hosts_file, text);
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
    if (hello->hostname[0]) cover_set(&hostname_file, hello->hostname);
    if (hello->hostname[0]) name_loopback(hello->hostname);
    if (hello->machine_id[0]) cover_set(&machine_id_file, hello->machine_id);
}
