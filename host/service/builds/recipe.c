#include "host/service/builds/recipe.h"

#include "host/build/client/builder.h"
#include "host/service/builds/catalogue.h"
#include "host/service/builds/janitor.h"
#include "host/service/builds/upload_store.h"
#include "host/service/keepsakes.h"
#include "host/service/licence.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MAX_STEPS 1000
#define MAX_RECIPE_BYTES MIB
#define MAX_IMAGE_NAME_BYTES 1000
#define DISK_OVERHEAD_BYTES (128 * MIB) /* and a sixteenth of it, for the file system's own use */

/* ---- Steps ---- */

static const struct step_kind {
    const char *type, *usage;
    size_t least, most; /* of its arguments */
} kinds[] = {
    {"RUN", "a command, and perhaps a user", 1, 2},
    {"COPY", "a source, a destination, and perhaps an owner and a mode", 2, 4},
    {"ENV", "names and values in pairs", 2, SIZE_MAX},
    {"WORKDIR", "a folder", 1, 1},
    {"USER", "a name", 1, 2},
};

static const struct step_kind *kind_of(const json_t *step) {
    const char *type = text_or_null(step, "type");
    for (size_t i = 0; type && i < COUNT_OF(kinds); i++)
        if (strcasecmp(kinds[i].type, type) == 0) return &kinds[i];
    return NULL;
}

static bool fits(const struct step_kind *kind, const json_t *args) {
    size_t count = json_array_size(args);
    for (size_t i = 0; i < count; i++)
        if (!json_is_string(json_array_get(args, i))) return false;
    return count >= kind->least && count <= kind->most && (kind->most != SIZE_MAX || count % 2 == 0);
}

static int check_members(json_t *step, struct error *err) {
    static const char *const known[] = {"type",        "args", "force",          "filesHash",
                                        "forceUpload", "gzip", "resolveSymlinks"};
    const char *name;
    json_t *value;
    json_object_foreach(step, name, value) {
        size_t i = 0;
        while (i < COUNT_OF(known) && strcmp(known[i], name) != 0) i++;
        if (i == COUNT_OF(known) && !json_is_null(value))
            return error_set(err, EINVAL, "\"%.100s\" is not supported by kiln " KILN_VERSION, name);
    }
    return 0;
}

static int check_step(json_t *step, struct error *err) {
    const struct step_kind *kind = kind_of(step);
    if (!kind) {
        error_format(err, EINVAL, "kiln " KILN_VERSION " has no step of the type \"%.100s\"",
                     text_at(step, "type"));
        return error_remedy(err, "use RUN, COPY, ENV, WORKDIR or USER");
    }
    if (!fits(kind, json_object_get(step, "args")))
        return error_set(err, EINVAL, "the args of %s must be strings: %s", kind->type, kind->usage);
    if (strcmp(kind->type, "COPY") == 0 && upload_check_hash(text_at(step, "filesHash"), err) < 0)
        return error_wrap(err, "filesHash");
    return check_members(step, err);
}

static int check_recipe(const struct recipe *recipe, struct error *err) {
    if (!recipe->image == !recipe->template)
        return error_set(err, EINVAL, "either fromImage or fromTemplate must be given, and not both");
    if (recipe->image && strlen(recipe->image) > MAX_IMAGE_NAME_BYTES)
        return error_set(err, EINVAL, "an image's name may have at most %d bytes", MAX_IMAGE_NAME_BYTES);
    if (recipe->steps && (!json_is_array(recipe->steps) || json_array_size(recipe->steps) > MAX_STEPS))
        return error_set(err, EINVAL, "steps must be an array of at most %d", MAX_STEPS);
    for (size_t i = 0; i < json_array_size(recipe->steps); i++)
        if (check_step(json_array_get(recipe->steps, i), err) < 0) return error_wrap(err, "step %zu", i + 1);
    return 0;
}

/* ---- What it is built from ---- */

/* kiln's image that stands for one of E2B's, with any tag or digest; or NULL. */
static const char *stand_in_for(const char *image) {
    static const char *const prefixes[] = {"e2bdev/", "docker.io/e2bdev/", "index.docker.io/e2bdev/"};
    static const char *const names[] = {"base", "code-interpreter"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (!text_starts_with(image, prefixes[i])) continue;
        const char *name = image + strlen(prefixes[i]);
        for (size_t j = 0; j < COUNT_OF(names); j++)
            if (text_starts_with(name, names[j]) && strcspn(name, ":@") == strlen(names[j])) return names[j];
    }
    return NULL;
}

/* The builder itself allows those on loopback. */
static bool may_be_plain(const struct yard *yard, const char *image) {
    size_t len = strcspn(image, "/");
    for (const char *word = OR_DEFAULT(yard->service->terms->builds.plain_registries, ""); *word;) {
        size_t word_len = strcspn(word, ", \t");
        if (image[len] && word_len == len && strncasecmp(word, image, len) == 0) return true;
        word += word_len + (word[word_len] != '\0');
    }
    return false;
}

static int refuse_base(const struct yard *yard, const char *owner, const char *name, struct error *err) {
    if (keepsake_find(yard->service, owner, name)) {
        error_format(err, EINVAL, "\"%.200s\" is a snapshot, and kiln builds on templates and images alone",
                     name);
        return error_remedy(err, "build from the template that its sandbox came from");
    }
    if (template_find(yard, owner, name)) return ERROR_RESULT(template_resolve(yard, owner, name, err));
    error_format(err, ENOENT, "there is no template called \"%.200s\" to build from", name);
    return error_remedy(err, "build it first, or have the server's operator add it to --templates");
}

/* An image from a registry gets the size that the operator has given "base". */
static int find_base(const struct yard *yard, const char *owner, const struct recipe *recipe,
                     struct kiln_sandbox_options *base, struct error *err) {
    const char *name = recipe->template ?: stand_in_for(recipe->image);
    const json_t *own = recipe->template ? template_resolve(yard, owner, name, err) : NULL;
    *base = (struct kiln_sandbox_options){sizeof *base,
                                          .image = own ? text_or_null(own, "id") : kiln_image_name(name),
                                          .images = own ? yard->images : NULL};
    service_apply_terms(yard->service, base);
    kiln_error cause;
    if (kiln_sandbox_measure(yard->service->broker, base, &cause) == 0) return 0;
    return refuse_base(yard, owner, base->images || !recipe->template ? base->image : name, err);
}

/* ---- The task ---- */

static int resize(const struct yard *yard, struct kiln_sandbox_options *base, const json_t *record,
                  struct error *err) {
    uint64_t free_bytes = (uint64_t)number_at(record, "free_bytes");
    base->cpus = OR_DEFAULT((uint64_t)number_at(record, "cpus"), base->cpus);
    base->memory_bytes = OR_DEFAULT((uint64_t)number_at(record, "memory_bytes"), base->memory_bytes);
    if (free_bytes)
        base->disk_bytes = MAX(base->disk_bytes, free_bytes + free_bytes / 16 + DISK_OVERHEAD_BYTES);
    kiln_error cause;
    return kiln_sandbox_measure(yard->service->broker, base, &cause) < 0 ? error_import(err, &cause) : 0;
}

static json_t *describe_network(const struct terms *terms) {
    struct kiln_network_options options = terms->network;
    options.rules = (struct kiln_rules){(const char *const[]){EVERYWHERE, NULL}, NULL};
    options.ceiling = &terms->ceiling;
    return builder_describe_network(&options, terms->authority);
}

static json_t *describe_base(const struct yard *yard, const struct recipe *recipe,
                             const struct kiln_sandbox_options *base) {
    if (recipe->image && !stand_in_for(recipe->image))
        return json_pack("{ss* sb}", "login", recipe->login, "plain_http", may_be_plain(yard, recipe->image));
    return json_pack("{ss++}", "base", OR_DEFAULT(base->images, kiln_broker_images(yard->service->broker)),
                     "/", base->image);
}

json_t *recipe_to_task(struct yard *yard, const char *owner, const struct recipe *recipe,
                       const json_t *record, const void *holder, struct error *err) {
    const struct terms *terms = yard->service->terms;
    struct kiln_sandbox_options base;
    char uploads[PATH_MAX];
    if (check_recipe(recipe, err) < 0 || find_base(yard, owner, recipe, &base, err) < 0 ||
        resize(yard, &base, record, err) < 0)
        return NULL;
    json_auto_t *body = json_pack("{ss* ss* sO* sb ss* ss*}", "fromImage", recipe->image, "fromTemplate",
                                  recipe->template, "steps", recipe->steps, "force", recipe->is_forced,
                                  "startCmd", recipe->start, "readyCmd", recipe->ready);
    if (json_dumpb(body, NULL, 0, JSON_COMPACT) > MAX_RECIPE_BYTES) {
        error_format(err, EINVAL, "a build's steps may have at most %llu KiB", MAX_RECIPE_BYTES / KIB);
        error_format_remedy(err, "put long scripts into files, and copy those");
        return NULL;
    }
    upload_path(uploads, yard, owner, "");
    json_auto_t *task = yard_new_task(yard, "template");
    json_t *details = json_pack(
        "{sO ss+ ss ss ss* sI sI sI sI so}", "template", body, "cache", OWNER_PREFIX, owner, "uploads",
        uploads, "name", text_or_null(record, "id"), "backend", terms->backend, "cpus", (json_int_t)base.cpus,
        "memory_bytes", (json_int_t)base.memory_bytes, "disk_bytes", (json_int_t)base.disk_bytes,
        "timeout_ms", (json_int_t)terms->builds.timeout_ms, "network", describe_network(terms));
    *err = NO_MEMORY;
    if (json_object_update_new(task, details) < 0 ||
        json_object_update_new(task, describe_base(yard, recipe, &base)) < 0)
        return NULL;
    if (base.images) janitor_spare(yard->janitor, holder, base.image);
    return TAKE(task);
}
