/* COPY and ADD. */
#include "host/build/dockerfile/step.h"
#include "host/build/download.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

struct copy {
    const struct step *step;
    bool is_add;
    json_t *sources; /* strings; for a URL, [name, descriptor] once it has been fetched */
    json_t *destination, *owner;
};

static void copy_close(struct copy *copy) {
    for (size_t i = 0; i < json_array_size(copy->sources); i++) {
        const json_t *fd = json_array_get(json_array_get(copy->sources, i), 1);
        if (fd) close((int)json_integer_value(fd));
    }
    json_decref(copy->sources);
    json_decref(copy->destination);
    json_decref(copy->owner);
}

/* ---- Sources ---- */

static int pour_document(const struct step *step, const json_t *document, struct sink *sink,
                         struct error *err) {
    json_auto_t *text = flag_at(document, "expands")
                            ? document_expand(text_or_null(document, "content"), &step->scope, err)
                            : json_incref(json_object_get(document, "content"));
    struct member member = {basename(text_or_null(document, "name")), MEMBER_FILE, 0644,
                            .modified_s = time(NULL), .is_named = true};
    if (!text) return -1;
    return sink_take_bytes(sink, member,
                           (struct bytes){(const uint8_t *)json_string_value(text), json_string_length(text)},
                           err);
}

static int pour_fetched(json_t *fetched, struct sink *sink, struct error *err) {
    struct member member = {.kind = MEMBER_FILE, .mode = 0600, .modified_s = time(NULL), .is_named = true};
    int fd;
    json_unpack(fetched, "[si]", &member.path, &fd);
    member.size_bytes = (uint64_t)lseek(fd, 0, SEEK_END);
    return sink_take_file(sink, &member, fd, member.path, err);
}

static int pour_sources(const void *data, struct sink *sink, struct error *err) {
    const struct copy *copy = data;
    const json_t *documents = json_object_get(copy->step->instruction, "documents");
    for (size_t i = 0, document = 0; i < json_array_size(copy->sources); i++) {
        json_t *source = json_array_get(copy->sources, i);
        const char *text = json_string_value(source);
        bool is_document = text && text_starts_with(text, "<<") && document < json_array_size(documents);
        if ((!text         ? pour_fetched(source, sink, err)
             : is_document ? pour_document(copy->step, json_array_get(documents, document++), sink, err)
                           : context_pour(copy->step->context, text, copy->is_add, sink, err)) < 0)
            return -1;
    }
    return 0;
}

/* ---- URLs ---- */

struct fetching {
    struct build *build;
    const char *url;
    const struct digest *checksum;
};

static int fetch(int fd, void *data, struct error *err) {
    const struct fetching *fetching = data;
    struct download request = {fetching->url, .obeys_rules = true, .max_bytes = MAX_UNPACKED_BYTES, .fd = fd};
    if (download(fetching->build, &request, err) < 0) return -1;
    if (request.status != 200) return error_set(err, EIO, "%.300s answers %d", fetching->url, request.status);
    return fetching->checksum ? digest_check(fd, fetching->checksum, fetching->url, err) : 0;
}

/* Without a checksum there is no telling whether it has changed. */
static int open_url(const struct step *step, const char *url, struct error *err) {
    const char *flag = instruction_flag(step->instruction, "checksum");
    struct digest checksum;
    struct fetching fetching = {step->stage->build, url, flag ? &checksum : NULL};
    struct cached cached;
    if (!flag) {
        AUTO_CLOSE int fd = build_make_scratch(fetching.build, err);
        return fd < 0 || fetch(fd, &fetching, err) < 0 ? -1 : take_fd(&fd);
    }
    json_auto_t *expanded = word_expand(flag, &step->scope, err);
    if (!expanded || digest_parse(&checksum, json_string_value(expanded), err) < 0) return -1;
    struct digest key = digest_of_json(json_pack("[ss]", "blob", checksum.hex));
    return cache_find(fetching.build, &key, &cached) ||
                   cache_add(fetching.build, &key, fetch, &fetching, &cached, err) == 0
               ? cached.fd
               : -1;
}

static json_t *file_name_of(const char *url) {
    const char *path = strstr(url, "://") + strlen("://");
    path += strcspn(path, "/?#");
    const char *end = path + strcspn(path, "?#"), *name = end;
    while (name > path && name[-1] != '/') name--;
    return strspn(name, ".") < (size_t)(end - name) ? json_stringn(name, (size_t)(end - name))
                                                    : json_string("download");
}

static int fetch_urls(struct copy *copy, struct error *err) {
    for (size_t i = 0; i < json_array_size(copy->sources); i++) {
        const char *url = json_string_value(json_array_get(copy->sources, i)), *end = url + strcspn(url, "#");
        bool is_url = text_starts_with(url, "http://") || text_starts_with(url, "https://");
        if (copy->is_add &&
            (text_starts_with(url, "git@") || (is_url && text_starts_with(end - 4, ".git")))) {
            error_format(err, ENOTSUP, "kiln does not support ADD of a Git repository");
            return error_remedy(err, "use RUN git clone");
        }
        if (is_url && !copy->is_add) return error_set(err, EINVAL, "only ADD takes a URL");
        if (!is_url && instruction_flag(copy->step->instruction, "checksum"))
            return error_set(err, EINVAL, "--checksum is only for a URL");
        int fd = is_url ? open_url(copy->step, url, err) : 0;
        if (fd < 0) return -1;
        if (is_url && json_array_set_new(copy->sources, i, json_pack("[oi]", file_name_of(url), fd)) < 0)
            return error_no_memory(err);
    }
    return 0;
}

/* ---- The destination ---- */

static int read_mode(const struct step *step, struct place *place, struct error *err) {
    const char *flag = instruction_flag(step->instruction, "chmod");
    json_auto_t *expanded = flag ? word_expand(flag, &step->scope, err) : NULL;
    if (!expanded) return flag ? -1 : 0;
    const char *text = json_string_value(expanded);
    place->sets_mode = true;
    place->mode = strtoull(text, NULL, 8);
    if (text[0] && !text[strspn(text, "01234567")] && place->mode <= ALLPERMS) return 0;
    error_format(err, ENOTSUP, "kiln does not support --chmod=%.40s", text);
    return error_remedy(err, "give the mode in octal, such as 755");
}

static int read_place(struct copy *copy, struct place *place, struct error *err) {
    const struct step *step = copy->step;
    size_t count = json_array_size(copy->sources);
    if (count < 2) return error_set(err, EINVAL, "it takes one or more sources, and a destination");
    const char *given = json_string_value(json_array_get(copy->sources, count - 1)), *last = basename(given);
    copy->destination =
        json_sprintf("%s%s", given, strcmp(last, ".") == 0 || strcmp(last, "..") == 0 ? "/" : "");
    json_array_remove(copy->sources, count - 1);
    if (!copy->destination) return error_no_memory(err);
    if (!(copy->owner =
              word_expand(OR_DEFAULT(instruction_flag(step->instruction, "chown"), ""), &step->scope, err)))
        return -1;
    *place = (struct place){json_string_value(copy->destination), .owner = json_string_value(copy->owner)};
    return read_mode(step, place, err);
}

static int perform(struct step *step, bool is_add, struct error *err) {
    AUTO(copy_close) struct copy copy = {step, is_add, .sources = step_words(step, err)};
    struct place place;
    if (!copy.sources || read_place(&copy, &place, err) < 0) return -1;
    if (!instruction_flag(step->instruction, "from"))
        return fetch_urls(&copy, err) < 0
                   ? -1
                   : stage_copy(step->stage, place, (struct source){pour_sources, &copy}, err);
    AUTO_CLOSE int fd = script_gather(step, copy.sources, err);
    return fd < 0 ? -1 : stage_copy(step->stage, place, (struct source){pour_records, &fd}, err);
}

int perform_copy(struct step *step, struct error *err) {
    return perform(step, false, err);
}

int perform_add(struct step *step, struct error *err) {
    return perform(step, true, err);
}
