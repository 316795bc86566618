/* Fuzzes what brings files into a build: each input is taken as a tar archive, and as a guest's records. */
#include "host/build/roster.h"
#include "host/build/tarball.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <assert.h>
#include <sys/mman.h>

#define MAX_FILE_BYTES MIB /* a sparse one can be far larger than the input */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct error err;
static uint64_t owed_bytes;

static int begin_any(struct sink *sink, const struct member *member, struct error *fault) {
    (void)sink;
    struct bytes attributes = member->attributes;
    for (struct attribute each; attributes_next(&attributes, &each);)
        assert(each.value.data + each.value.len <= member->attributes.data + member->attributes.len);
    assert(owed_bytes == 0);
    owed_bytes = member->size_bytes;
    return owed_bytes > MAX_FILE_BYTES ? error_set(fault, EFBIG, "too large") : 0;
}

static int begin_tidy(struct sink *sink, const struct member *member, struct error *fault) {
    char wrapped[PATH_MAX + 2];
    snprintf(wrapped, sizeof wrapped, "/%s/", member->path);
    assert(!strstr(wrapped, "//") && !strstr(wrapped, "/./") && !strstr(wrapped, "/../"));
    return begin_any(sink, member, fault);
}

static int add(struct sink *sink, struct bytes content, struct error *fault) {
    (void)sink, (void)fault;
    assert(content.len <= owed_bytes);
    owed_bytes -= content.len;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    AUTO_CLOSE int fd = memfd_create("input", MFD_CLOEXEC);
    if (write_all(fd, data, len) < 0) abort();
    owed_bytes = 0;
    if (pour_tarball(&(struct tarball){fd, "input"}, &(struct sink){begin_tidy, add}, &err) == 0)
        assert(owed_bytes == 0);
    owed_bytes = 0;
    if (pour_records(&fd, &(struct sink){begin_any, add}, &err) == 0) assert(owed_bytes == 0);
    return 0;
}
