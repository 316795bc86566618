#include "host/build/shelf.h"

#include "host/build/chamber.h"
#include "host/build/tell.h"
#include "host/disk/image.h"
#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>

bool shelf_has(const char *shelf, const char *name) {
    char path[PATH_MAX];
    return is_plain_name(name) && text_format(path, sizeof path, "%s/%s", shelf, name) == 0 &&
           access(path, F_OK) == 0;
}

bool shelf_has_recipe(const struct build *build, const char *name) {
    char recipes[PATH_MAX];
    return text_format(recipes, sizeof recipes, "%s/images/recipes", kiln_broker_helpers(build->broker)) ==
               0 &&
           shelf_has(recipes, name);
}

static const char *name_of(const struct build *build) {
    return text_at(build->task, "name");
}

int shelf_check_name(const struct build *build, struct error *err) {
    const char *name = name_of(build);
    if (!is_plain_name(name)) {
        error_format(err, EINVAL, "\"%.200s\" is not an image name", name);
        return error_remedy(err, "use letters, digits, '.', '_' and '-', as in \"app-1.2\"");
    }
    if (strcmp(name, "scratch") != 0 && !shelf_has_recipe(build, kiln_image_name(name))) return 0;
    error_format(err, EINVAL, "\"%s\" is the name of one of kiln's own images", name);
    return error_remedy(err, "choose another");
}

/* ---- Listing and removing ---- */

static json_t *describe(const char *shelf, const char *name) {
    AUTO(image_close) struct image image;
    struct error err;
    struct stat root;
    if (image_open(&image, shelf, name, &err) < 0 ||
        (stat(image.root, &root) < 0 && error_errno(&err, "%s", image.root)))
        return json_pack("{ss ss?}", "name", name, "error", err.message);
    return json_pack("{ss sI sI sI sI sI sO? sO?}", "name", name, "created_s", (json_int_t)root.st_mtime,
                     "size_bytes", (json_int_t)root.st_size, "cpus", (json_int_t)image.cpus, "memory_bytes",
                     (json_int_t)image.memory_bytes, "disk_bytes", (json_int_t)image.disk_bytes, "start",
                     json_object_get(image.manifest, "start"), "ready",
                     json_object_get(image.manifest, "ready"));
}

static int is_named_like_an_image(const struct dirent *entry) {
    return is_plain_name(entry->d_name);
}

json_t *shelf_list(const struct build *build, struct error *err) {
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(build->shelf, &entries, is_named_like_an_image, alphasort);
    if (count < 0 && errno != ENOENT) {
        error_format_errno(err, "look for images in %s", build->shelf);
        return NULL;
    }
    json_t *images = json_array();
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        json_array_append_new(images, describe(build->shelf, entry->d_name));
    }
    *err = NO_MEMORY;
    return json_pack("{so}", "images", images);
}

/* Sandboxes and snapshots have their own hold on the root. */
int shelf_remove(const struct build *build, struct error *err) {
    const char *name = kiln_image_name(name_of(build));
    char path[PATH_MAX];
    if (!shelf_has(build->shelf, name) || text_format(path, sizeof path, "%s/%s", build->shelf, name) < 0) {
        error_format(err, ENOENT, "there is no image \"%.200s\"", name);
        return error_remedy(err, "`kiln image ls` lists them");
    }
    return unlink(path) == 0 ? 0 : snapshot_remove(build->shelf, name, err);
}

/* ---- Publishing ---- */

static int apply_task(struct stage *stage, struct error *err) {
    static const char *const sizes[] = {"cpus", "memory_bytes", "disk_bytes"}, *const commands[] = {"start",
                                                                                                    "ready"};
    json_t *task = stage->build->task;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (count_at(task, sizes[i]) &&
            stage_set(stage, sizes[i], json_incref(json_object_get(task, sizes[i])), err) < 0)
            return -1;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const char *line = text_or_null(task, commands[i]);
        if (line && stage_set(stage, commands[i], line[0] ? json_pack("[sss]", "/bin/sh", "-c", line) : NULL,
                              err) < 0)
            return -1;
    }
    if (stage_set(stage, "format", json_integer(IMAGE_FORMAT), err) < 0) return -1;
    return stage_set(stage, "layers", json_string(stage->state.hex), err);
}

static bool is_published(const struct stage *stage) {
    AUTO(image_close) struct image old;
    struct stat root;
    return image_open(&old, stage->build->shelf, name_of(stage->build), &(struct error){0}) == 0 &&
           json_equal(old.manifest, stage->settings) && stat(old.root, &root) == 0 &&
           (uint64_t)root.st_size == stack_bytes(&stage->stack);
}

static bool has_command(const struct stage *stage, const char *key) {
    return json_array_size(json_object_get(stage->settings, key)) > 0;
}

static int try_out(struct build *build, struct kiln_sandbox_options options, struct error *err) {
    AUTO(chamber_close) struct chamber chamber;
    return chamber_open_as(&chamber, build, options, err);
}

static int flush(int folder_fd, const char *path) {
    AUTO_CLOSE int fd = openat(folder_fd, path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -1 : fsync(fd);
}

/* The old image takes the bench's place, and goes with the work folder. */
static int swap_in(const struct build *build, struct error *err) {
    AUTO_CLOSE int shelf_fd = open(build->shelf, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int work_fd = build->work.fd;
    if (flush(work_fd, BENCH "/root.img") < 0 || flush(work_fd, BENCH "/image.json") < 0 ||
        flush(work_fd, BENCH) < 0)
        return error_errno(err, "write out the image");
    if (carry_on(err) < 0) return -1;
    if ((renameat(work_fd, BENCH, shelf_fd, name_of(build)) < 0 &&
         renameat2(work_fd, BENCH, shelf_fd, name_of(build), RENAME_EXCHANGE) < 0) ||
        fsync(shelf_fd) < 0)
        return error_errno(err, "put the image in %s", build->shelf);
    return 0;
}

static int publish(struct stage *stage, struct error *err) {
    struct build *build = stage->build;
    struct kiln_sandbox_options draft = {sizeof draft, BENCH, .flags = KILN_SANDBOX_COLD,
                                         .images = build->work_path};
    kiln_error cause;
    if (stack_lay_out(build, &stage->stack, stage->settings, err) < 0) return -1;
    if (kiln_sandbox_prepare(build->broker, &draft, -1, &cause) < 0 ||
        kiln_sandbox_measure(build->broker, &draft, &cause) < 0)
        return error_from_kiln(err, &cause);
    if (has_command(stage, "ready")) {
        tell_note("waiting for the readiness check");
        if (try_out(build, draft, err) < 0) return -1;
    }
    if (swap_in(build, err) < 0) return -1;
    if (!has_command(stage, "ready")) return 0;

    /* So that the first sandbox need not wait for its services. A template is only a cache. */
    struct error fault;
    tell_note("saving its template");
    if (try_out(build, (struct kiln_sandbox_options){.image = name_of(build), .images = build->shelf},
                &fault) < 0)
        tell_note("its first sandbox will have to do that: %s", fault.message);
    return 0;
}

json_t *shelf_publish(struct stage *stage, struct error *err) {
    struct build *build = stage->build;
    if (stage_settle(stage, err) < 0 || apply_task(stage, err) < 0) return NULL;
    bool is_new = !is_published(stage);
    if (is_new && publish(stage, err) < 0) return NULL;

    struct kiln_sandbox_options sizes = {sizeof sizes, name_of(build), .images = build->shelf};
    kiln_sandbox_measure(build->broker, &sizes, NULL);
    json_t *result = describe(build->shelf, name_of(build));
    json_object_update_new(
        result, json_pack("{sb sI sI sI}", "is_new", is_new, "cpus", (json_int_t)sizes.cpus, "memory_bytes",
                          (json_int_t)sizes.memory_bytes, "disk_bytes", (json_int_t)sizes.disk_bytes));
    *err = NO_MEMORY;
    return result;
}
