/* kiln-build: carries out one task. client/builder.h says how it is spoken to. */
#include "host/build/export.h"
#include "host/build/makers.h"
#include "host/build/shelf.h"
#include "host/build/tarball.h"
#include "host/build/tell.h"
#include "host/disk/image.h"
#include "host/disk/snapshot.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>

/* `result` may be left NULL. */
typedef int chore(struct build *build, json_t **result, struct error *err);

static int list(struct build *build, json_t **result, struct error *err) {
    return (*result = shelf_list(build, err)) ? 0 : -1;
}

/* Only kiln-gvisor has the ids that own what it has unpacked. What it cannot remove now, it does later. */
static void clean_unpacked(const struct build *build, const char *how) {
    char helper[PATH_MAX], shelf[PATH_MAX], output[256];
    snprintf(helper, sizeof helper, "%s/kiln-gvisor", kiln_broker_helpers(build->broker));
    if (image_unpacked_shelf(shelf, kiln_broker_images(build->broker), kiln_broker_home(build->broker)) ==
            0 &&
        access(shelf, F_OK) == 0)
        program_capture((const char *const[]){helper, how, shelf, NULL}, output, sizeof output,
                        &(struct error){0});
}

static int remove_image(struct build *build, json_t **result, struct error *err) {
    (void)result;
    if (shelf_remove(build, err) < 0) return -1;
    clean_unpacked(build, "tidy");
    return 0;
}

static int export(struct build *build, json_t **result, struct error *err) {
    (void)result;
    return export_write(build, err);
}

static int prune(struct build *build, json_t **result, struct error *err) {
    snapshot_sweep(build->shelf);
    clean_unpacked(build, count_at(build->task, "unused_ms") ? "tidy" : "prune");
    *result =
        json_pack("{sI}", "freed_bytes", (json_int_t)cache_prune(build, count_at(build->task, "unused_ms")));
    return *result ? 0 : error_no_memory(err);
}

static int check_archive(struct build *build, json_t **result, struct error *err) {
    (void)result;
    AUTO(fingerprint_free) struct fingerprint print = fingerprint_before(NULL);
    AUTO_CLOSE int fd = open(text_at(build->task, "path"), O_RDONLY | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "open the archive");
    return pour_tarball(&(struct tarball){fd, "the archive"}, &print.sink, err);
}

static const struct {
    const char *name;
    maker *make;
    chore *run;
} actions[] = {
    {"build", .make = make_from_dockerfile},
    {"template", .make = make_from_template},
    {"import", .make = make_from_import},
    {"commit", .make = make_from_snapshot},
    {"export", .run = export},
    {"check", .run = check_archive},
    {"list", .run = list},
    {"remove", .run = remove_image},
    {"prune", .run = prune},
};

static int make_image(struct build *build, maker *make, json_t **result, struct error *err) {
    AUTO(stage_close) struct stage stage;
    if (stage_open(&stage, build, err) == 0 && shelf_check_name(build, err) == 0 && make(&stage, err) == 0)
        *result = shelf_publish(&stage, err);
    cache_trim(build);
    return *result ? 0 : -1;
}

static int perform(json_t **result, struct error *err) {
    json_t *task = object_in_file(STDIN_FILENO, "the task", err);
    if (!task) return -1;
    AUTO(build_close) struct build build;
    if (build_open(&build, task, err) < 0) return -1;
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (strcmp(actions[i].name, text_at(task, "action")) != 0) continue;
        return actions[i].make ? make_image(&build, actions[i].make, result, err)
                               : actions[i].run(&build, result, err);
    }
    return error_set(err, ENOTSUP, "kiln-build has no such action");
}

int main(void) {
    json_t *result = NULL;
    struct error err;
    int status = perform(&result, &err);
    if (status < 0 && (err.code == ENOSPC || err.code == EDQUOT) && !err.remedy[0])
        error_format_remedy(
            &err, "make room in KILN_HOME and the images folder; `kiln image prune` empties the cache");
    tell_end(result, status < 0 ? &err : NULL);
    return status < 0;
}
