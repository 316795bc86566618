#include "host/cli/precheck.h"

#include "host/cli/settings.h"
#include <string.h>

#define USUAL_MODULES "os,subprocess,shutil,ctypes,socket"
#define USUAL_CALLS "eval,exec,compile,__import__"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."

static const struct option_spec specs[] = {
    {"precheck", NULL, "refuse Python cells that use what the next two list", FLAG(precheck.is_on)},
    {"refuse-modules", "LIST", "turns it on too (default: " USUAL_MODULES ")", TEXT(precheck.modules)},
    {"refuse-calls", "LIST", "turns it on too (default: " USUAL_CALLS ")", TEXT(precheck.calls)},
    {0},
};

const struct option_group settings_precheck = {"The pre-check", specs};

static int read_names(struct words *names, const char *option, const char *list, struct error *err) {
    if (strcasecmp(list, "none") == 0) return 0;
    if (words_split(names, list, err) < 0) return -1;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (!name[strspn(name, NAME_CHARACTERS)]) continue;
        error_format(err, EINVAL, "%s: '%.100s' is not a name in Python", option, name);
        return error_remedy(err, "write names such as open or os.system with commas between them, or none");
    }
    return 0;
}

int precheck_settle(struct precheck *precheck, struct error *err) {
    precheck->is_on |= precheck->modules || precheck->calls;
    if (!precheck->is_on) return 0;
    if (read_names(&precheck->lists[0], "refuse-modules", OR_DEFAULT(precheck->modules, USUAL_MODULES), err) <
        0)
        return -1;
    return read_names(&precheck->lists[1], "refuse-calls", OR_DEFAULT(precheck->calls, USUAL_CALLS), err);
}

void precheck_apply(const struct precheck *precheck, struct kiln_cell_options *cell) {
    cell->refused_modules = precheck->lists[0].items;
    cell->refused_calls = precheck->lists[1].items;
}

void precheck_free(struct precheck *precheck) {
    for (size_t i = 0; i < COUNT_OF(precheck->lists); i++) words_free_owned(&precheck->lists[i]);
}
