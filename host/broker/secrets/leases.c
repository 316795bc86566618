#include "host/broker/secrets/leases.h"

#include "host/broker/boundary.h"
#include "host/broker/secrets/charter.h"
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

static int check_lease(const struct kiln_lease *first, const struct kiln_lease *lease, struct error *err) {
    if (lease - first == MAX_LEASES) return error_set(err, E2BIG, "a job may have %d leases", MAX_LEASES);
    if (check_secret(lease->name, lease->value, err) < 0) return -1;
    for (; first < lease; first++)
        if (strcmp(first->name, lease->name) == 0)
            return error_set(err, EINVAL, "the secret %s is leased twice", lease->name);
    return check_duration("a lease", lease->lease_ms, err);
}

/* The guest's kernel frees its buffers without clearing them, and they would be saved with its memory. */
static int add_masked(struct packed_leases *packed, const char *value, size_t len, struct error *err) {
    uint8_t *masked = buffer_reserve(&packed->masked, len), *mask = buffer_reserve(&packed->mask, len);
    if (!masked || !mask) return error_no_memory(err);
    for (ssize_t drawn = 0, got; (size_t)drawn < len; drawn += got)
        if ((got = TEMP_FAILURE_RETRY(getrandom(mask + drawn, len - (size_t)drawn, 0))) < 0)
            return error_errno(err, "draw random bytes");
    for (size_t i = 0; i < len; i++) masked[i] = (uint8_t)value[i] ^ mask[i];
    packed->masked.len += len;
    packed->mask.len += len;
    return 0;
}

int leases_pack(struct packed_leases *packed, const struct kiln_lease *given, uint64_t job_id,
                struct error *err) {
    size_t count = 0;
    for (const struct kiln_lease *lease = given; lease && lease->name; lease++, count++) {
        char *setting;
        if (check_lease(given, lease, err) < 0) return -1;
        if (asprintf(&setting, "%s_FILE=" LEASE_FOLDER "%" PRIu64 ".%s", lease->name, job_id, lease->name) <
            0)
            return error_no_memory(err);
        packed->settings[count] = setting;
        packed->names[count] = strrchr(setting, '/') + 1;
        packed->sizes[count] = strlen(lease->value);
        packed->times_ms[count] = lease->lease_ms;
        if (add_masked(packed, lease->value, packed->sizes[count], err) < 0) return -1;
    }
    packed->leases = (struct leases){packed->names,
                                     {packed->sizes, count},
                                     {packed->times_ms, count},
                                     buffer_bytes(&packed->masked),
                                     buffer_bytes(&packed->mask)};
    return 0;
}

void packed_leases_free(struct packed_leases *packed) {
    for (const char **setting = packed->settings; *setting; setting++) free((char *)*setting);
    buffer_free(&packed->masked);
    buffer_free(&packed->mask);
}
