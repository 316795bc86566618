#include "host/broker/boundary.h"

#include "protocol/base/text.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_OPTIONS_BYTES 4096

int options_copy(void *ours, size_t our_size, const void *theirs, struct error *err) {
    memset(ours, 0, our_size);
    if (!theirs) return 0;
    size_t their_size = *(const size_t *)theirs;
    if (their_size == 0 || their_size > MAX_OPTIONS_BYTES || their_size % sizeof(size_t)) {
        error_format(err, EINVAL, "the options have no valid size");
        return error_remedy(err, "set their first member, .size, to the struct's sizeof");
    }
    for (size_t i = our_size; i < their_size; i++) {
        if (((const char *)theirs)[i] == 0) continue;
        error_format(err, ENOTSUP, "an option is set that libkiln " KILN_VERSION " does not have");
        return error_remedy(err, "use a libkiln as new as the kiln.h that the program was built with");
    }
    memcpy(ours, theirs, MIN(our_size, their_size));
    return 0;
}

char *options_keep_strings(struct kiln_sandbox_options *options) {
    const char **strings[] = {&options->image,  &options->backend,     &options->rootfs,   &options->kernel,
                              &options->initrd, &options->kernel_args, &options->snapshot, &options->bridge,
                              &options->images, &options->devices};
    size_t size = 1;
    for (size_t i = 0; i < COUNT_OF(strings); i++) size += *strings[i] ? strlen(*strings[i]) + 1 : 0;
    char *block = malloc(size), *next = block;
    for (size_t i = 0; block && i < COUNT_OF(strings); i++) {
        if (!*strings[i]) continue;
        size_t len = strlen(*strings[i]) + 1;
        *strings[i] = memcpy(next, *strings[i], len);
        next += len;
    }
    return block;
}

int check_range(const char *what, uint64_t value, uint64_t least, uint64_t most, const char *unit,
                struct error *err) {
    if (value >= least && value <= most) return 0;
    error_format(err, EINVAL, "%s of %" PRIu64 "%s is out of range", what, value, unit);
    return error_remedy(err, "choose from %" PRIu64 " to %" PRIu64 "%s", least, most, unit);
}

int check_duration(const char *what, uint64_t ms, struct error *err) {
    return check_range(what, ms, 0, MAX_DURATION_MS, " ms", err);
}

int error_export(const struct error *from, kiln_error *to) {
    if (!to) return -1;
    to->code = from->code;
    text_escape(to->message, sizeof to->message, from->message, strlen(from->message), TEXT_ONE_LINE);
    text_escape(to->remedy, sizeof to->remedy, from->remedy, strlen(from->remedy), TEXT_ONE_LINE);
    return -1;
}

int check_env(const char *const *env, struct error *err) {
    for (; env && *env; env++)
        if (**env == '=' || !strchr(*env, '='))
            return error_set(err, EINVAL, "the environment setting \"%.100s\" is not NAME=value", *env);
    return 0;
}
