/* gVisor, which is no VMM: kiln-gvisor gives it a root and a place to run in. */
#include "host/vmm/backend.h"
#include <stdlib.h>
#include <unistd.h>

static int find(char path[static PATH_MAX], struct error *err) {
    const char *given = secure_getenv("KILN_RUNSC");
    if (!given || !given[0]) return program_find(&(struct program){"runsc", "runsc"}, path, err);
    if (realpath(given, path) && access(path, X_OK) == 0) return 0;
    error_format_errno(err, "KILN_RUNSC: %s", given);
    return error_remedy(err, "set it to gVisor's runsc, or unset it");
}

static int check(struct error *err) {
    return find((char[PATH_MAX]){0}, err);
}

const struct backend gvisor_backend = {
    "gvisor",
    .driver = "gvisor",
    .helper = "kiln-gvisor",
    .find = find,
    .check = check,
    .is_opt_in = true,
    .lacks = ~(unsigned)CAN_HAVE_MANY_CPUS,
    .is_dialled_plainly = true,
    .memory_copies = 2,
    .has_tasks_for_guests = true,
};
