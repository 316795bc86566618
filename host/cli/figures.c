#include "host/cli/figures.h"

#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#define MAX_FIGURES 10000
#define MAX_BYTES (4 * GIB)

static const struct {
    const char *format, *suffix;
    bool is_base64;
} pictures[] = {{"png", "png", true}, {"jpeg", "jpg", true}, {"svg", "svg", false}, {"pdf", "pdf", true}};

static int create_next(struct figures *figures, const char *suffix) {
    int fd = -1;
    if (make_folders(figures->folder, 0777) < 0) return -1;
    while (text_format(figures->last_path, sizeof figures->last_path, "%s/figure-%" PRIu64 ".%s",
                       figures->folder, ++figures->last_number, suffix) == 0 &&
           (fd = open(figures->last_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0 &&
           errno == EEXIST)
        ;
    return fd;
}

static int save(struct figures *figures, const char *suffix, struct bytes picture, struct error *err) {
    figures->bytes += picture.len;
    if (++figures->count > MAX_FIGURES || figures->bytes > MAX_BYTES) {
        error_format(err, EFBIG, "one run may show %d pictures, of %llu GiB in all", MAX_FIGURES,
                     MAX_BYTES / GIB);
        return error_remedy(err, "save them in the sandbox, and fetch them with --get");
    }
    AUTO_CLOSE int fd = create_next(figures, suffix);
    if (fd >= 0 && write_all(fd, picture.data, picture.len) == 0) return 1;
    error_format_errno(err, "save a picture in %s", figures->folder);
    return error_remedy(err, "name another folder with --figures");
}

int figures_save(struct figures *figures, const struct kiln_display *display, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(pictures); i++) {
        const char *value = kiln_display_get(display, pictures[i].format);
        AUTO(buffer_free) struct buffer decoded = {0};
        if (value && !pictures[i].is_base64)
            return save(figures, pictures[i].suffix, (struct bytes){(const uint8_t *)value, strlen(value)},
                        err);
        if (value && base64_decode(&decoded, value) == 0)
            return save(figures, pictures[i].suffix, buffer_bytes(&decoded), err);
    }
    return 0;
}
