#include "guest/identity.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

static void add_entropy(struct bytes entropy) {
    struct {
        int bits, len;
        uint8_t bytes[64];
    } pool = {.len = (int)MIN(entropy.len, sizeof pool.bytes)};
    pool.bits = pool.len * 8;
    memcpy(pool.bytes, entropy.data, (size_t)pool.len);

    AUTO_CLOSE int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (fd >= 0 && ioctl(fd, RNDADDENTROPY, &pool) == 0) ioctl(fd, RNDRESEEDCRNG);
}

void identity_adopt(const struct hello *hello) {
    struct timespec now = {(time_t)(hello->time_ns / 1000000000), (long)(hello->time_ns % 1000000000)};
    if (hello->time_ns) clock_settime(CLOCK_REALTIME, &now);
    if (hello->entropy.len) add_entropy(hello->entropy);
    if (hello->hostname[0] && sethostname(hello->hostname, strlen(hello->hostname)) < 0)
        perror("kiln-init: set the host name");
}
