/* Builds a Dockerfile: checks all of it, finds the stages that its target needs, and carries those out. */
#include "host/build/dockerfile/parse.h"
#include "host/build/dockerfile/step.h"
#include "host/build/makers.h"
#include "host/build/tell.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

#define MAX_SECTIONS 256
#define PLATFORM "linux/amd64"
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct script {
    struct build *build;
    char path[PATH_MAX];
    struct dockerfile dockerfile;
    struct context context;
    json_t *globals;  /* the ARGs before the first FROM */
    json_t *declared; /* those of any stage */
    struct section *sections;
    size_t section_count, step_count, steps_begun;
};

static void script_close(struct script *script) {
    for (size_t i = 0; i < script->section_count; i++) {
        stage_close(&script->sections[i].stage);
        json_decref(script->sections[i].base);
        json_decref(script->sections[i].name);
        json_decref(script->sections[i].arguments);
    }
    free(script->sections);
    json_decref(script->globals);
    json_decref(script->declared);
    context_close(&script->context);
    dockerfile_close(&script->dockerfile);
}

/* It sees the global arguments alone. */
static struct step step_at(struct script *script, size_t index) {
    const json_t *instruction = json_array_get(script->dockerfile.instructions, index);
    return (struct step){script, .context = &script->context, .instruction = instruction,
                         .text = text_or_null(instruction, "text"),
                         .scope = {script->globals, script->dockerfile.escape}};
}

static int blame(const struct step *step, struct error *err) {
    const char *source = text_or_null(step->instruction, "source");
    return error_wrap(err, "%s, line %d: %.100s%s", step->script->path,
                      (int)count_at(step->instruction, "line"), source, strlen(source) > 100 ? "..." : "");
}

static const json_t *given_arguments(const struct script *script) {
    return json_object_get(script->build->task, "arguments");
}

/* ---- Reading ---- */

static int find_file(struct script *script, const char *folder, struct error *err) {
    static const char *const names[] = {"Dockerfile", "dockerfile", "Containerfile"};
    const char *given = text_or_null(script->build->task, "file");
    if (given)
        return text_format(script->path, PATH_MAX, "%s", given) < 0 ? error_errno(err, "%.200s", given) : 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool is_here = strcmp(folder, ".") == 0, has_slash = folder[0] && !basename(folder)[0];
        if (text_format(script->path, PATH_MAX, "%s%s%s", is_here ? "" : folder,
                        is_here || has_slash ? "" : "/", names[i]) == 0 &&
            access(script->path, F_OK) == 0)
            return 0;
    }
    if (errno != ENOENT || access(folder, F_OK) < 0) {
        error_format_errno(err, "the folder %s", folder);
        return error_remedy(err,
                            "give the folder to copy from, and with --file a Dockerfile that is not in it");
    }
    error_format(err, ENOENT, "there is no Dockerfile in %s", folder);
    return error_remedy(err, "name one with --file");
}

static int read_files(struct script *script, struct error *err) {
    const char *folder = OR_DEFAULT(text_or_null(script->build->task, "context"), ".");
    AUTO(buffer_free) struct buffer text = {0};
    if (find_file(script, folder, err) < 0) return -1;
    if (read_whole_file(script->path, MAX_DOCKERFILE_BYTES, &text) < 0)
        return error_errno(err, "read %s", script->path);
    if (dockerfile_parse(&script->dockerfile, buffer_bytes(&text), err) < 0)
        return error_wrap(err, "%s", script->path);
    return context_open(&script->context, folder, script->path, err);
}

/* ---- Planning ---- */

/* Among the first `count`. A number counts only for --from and --target. */
static struct section *find_section(const struct script *script, size_t count, const char *name,
                                    bool takes_number) {
    for (size_t i = 0; i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        const char *own = json_string_value(script->sections[i].name);
        if ((own && strcasecmp(own, name) == 0) || (takes_number && strcmp(number, name) == 0))
            return &script->sections[i];
    }
    return NULL;
}

static int check_platform(const struct step *step, struct error *err) {
    json_auto_t *platform =
        word_expand(OR_DEFAULT(instruction_flag(step->instruction, "platform"), PLATFORM), &step->scope, err);
    if (!platform) return -1;
    const char *text = json_string_value(platform);
    const char *machine = text_starts_with(text, "linux/") ? text + strlen("linux/") : text;
    if (text_starts_with(machine, "amd64") || strcmp(machine, "x86_64") == 0) return 0;
    return error_set(err, ENOTSUP, "kiln builds only for " PLATFORM ", and not for \"%.60s\"", text);
}

static int begin_section(struct script *script, const struct step *step, size_t index, struct error *err) {
    json_auto_t *words = step_words(step, err);
    const char *base, *as = "AS", *name = NULL;
    if (!words) return -1;
    if ((json_unpack(words, "[s!]", &base) < 0 && json_unpack(words, "[sss!]", &base, &as, &name) < 0) ||
        strcasecmp(as, "AS") != 0)
        return error_set(err, EINVAL, "it takes an image, and perhaps AS and a name");
    if (!base[0])
        return error_set(err, EINVAL,
                         "the image's name is empty; an ARG for it must come before the first FROM");
    if (name && find_section(script, script->section_count, name, false))
        return error_set(err, EINVAL, "an earlier stage is called %.100s too", name);
    if (script->section_count == MAX_SECTIONS)
        return error_set(err, E2BIG, "there are over %d stages", MAX_SECTIONS);
    struct section *section = &script->sections[script->section_count++];
    *section = (struct section){
        .first = index, .base = json_string(base), .name = json_string(name), .arguments = json_object()};
    return stage_open(&section->stage, script->build, err);
}

static int plan_instruction(struct script *script, const struct step *step, size_t index, struct error *err) {
    const struct verb *verb = verb_find(step->instruction, err);
    if (!verb || (strcmp(verb->name, "FROM") == 0 && begin_section(script, step, index, err) < 0)) return -1;
    if (script->section_count) {
        script->sections[script->section_count - 1].end = index + 1;
        return 0;
    }
    if (strcmp(verb->name, "ARG") != 0)
        return error_set(err, EINVAL, "only ARG may come before the first FROM");
    return declare_arguments(step, script->globals, given_arguments(script), NULL, err);
}

/* Returns what its --from names, or NULL. */
static json_t *origin_of(const struct step *step, struct error *err) {
    struct scope scope = {step->script->globals, step->scope.escape};
    return word_expand(OR_DEFAULT(instruction_flag(step->instruction, "from"), ""), &scope, err);
}

static int mark_needs(struct script *script, size_t index, struct error *err) {
    const struct section *section = &script->sections[index];
    struct section *needed = find_section(script, index, json_string_value(section->base), false);
    if (needed) needed->is_needed = true;
    script->step_count += section->end - section->first;
    for (size_t i = section->first; i < section->end; i++) {
        struct step step = step_at(script, i);
        if (i == section->first && check_platform(&step, err) < 0) return blame(&step, err);
        json_auto_t *origin = origin_of(&step, err);
        if (!origin) return blame(&step, err);
        if (!(needed = find_section(script, script->section_count, json_string_value(origin), true)))
            continue;
        needed->is_needed = true;
        if (needed < section) continue;
        error_format(err, EINVAL, "it copies from a stage that does not come before its own");
        return blame(&step, err);
    }
    return 0;
}

/* Returns the target, or NULL. */
static struct section *plan(struct script *script, struct error *err) {
    const char *wanted = text_or_null(script->build->task, "target");
    for (size_t i = 0; i < json_array_size(script->dockerfile.instructions); i++) {
        struct step step = step_at(script, i);
        if (plan_instruction(script, &step, i, err) < 0 && blame(&step, err)) return NULL;
    }
    size_t count = script->section_count;
    struct section *target = wanted  ? find_section(script, count, wanted, true)
                             : count ? &script->sections[count - 1]
                                     : NULL;
    if (!target) {
        error_format(err, EINVAL, "%s has no %s%.100s", script->path, wanted ? "stage " : "FROM",
                     OR_DEFAULT(wanted, ""));
        return NULL;
    }
    target->is_needed = true;
    while (count-- > 0)
        if (script->sections[count].is_needed && mark_needs(script, count, err) < 0) return NULL;
    return target;
}

/* ---- Carrying out ---- */

int script_declare(const struct step *step, struct error *err) {
    struct script *script = step->script;
    if (declare_arguments(step, step->section->arguments, given_arguments(script), script->globals, err) < 0)
        return -1;
    return json_object_update(script->declared, step->section->arguments) < 0 ? error_no_memory(err) : 0;
}

int script_gather(const struct step *step, json_t *patterns, struct error *err) {
    struct script *script = step->script;
    json_auto_t *origin = origin_of(step, err);
    if (!origin) return -1;
    struct section *section = find_section(script, script->section_count, json_string_value(origin), true);
    if (section) return stage_gather(&section->stage, patterns, err);
    AUTO(stage_close) struct stage image;
    if (stage_open(&image, script->build, err) < 0 ||
        stage_from_name(&image, json_string_value(origin), err) < 0)
        return -1;
    return stage_gather(&image, patterns, err);
}

static int perform_from(struct step *step, struct error *err) {
    const struct script *script = step->script;
    struct section *section = step->section;
    const char *name = json_string_value(section->base);
    const struct section *base = find_section(script, (size_t)(section - script->sections), name, false);
    if (!base) return stage_from_name(&section->stage, name, err);
    return json_object_update(section->arguments, base->arguments) < 0
               ? error_no_memory(err)
               : stage_from_stage(&section->stage, &base->stage, err);
}

static int perform(struct script *script, struct section *section, size_t index, struct error *err) {
    struct step step = step_at(script, index);
    json_auto_t *variables = json_pack("{ss}", "PATH", DEFAULT_PATH);
    if (json_object_update_new(variables, stage_variables(&section->stage)) < 0 ||
        json_object_update(variables, section->arguments) < 0)
        return error_no_memory(err);
    step.section = section;
    step.stage = &section->stage;
    step.scope.variables = variables;
    tell_step(script->steps_begun++, script->step_count, (unsigned)count_at(step.instruction, "line"),
              text_or_null(step.instruction, "source"));
    performer *act = verb_find(step.instruction, err)->perform;
    if (index == section->first) act = perform_from;
    return act && act(&step, err) < 0 ? blame(&step, err) : 0;
}

static void warn_of_unused_arguments(const struct script *script) {
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)given_arguments(script), name, value) {
        if (!json_object_get(script->declared, name) && !json_object_get(script->globals, name))
            tell_note("no ARG has declared %s, so its value was not used", name);
    }
}

int make_from_dockerfile(struct stage *stage, struct error *err) {
    AUTO(script_close)
    struct script script = {stage->build, .context.fd = -1,
                            .globals = json_pack("{ss ss ss ss ss ss}", "TARGETPLATFORM", PLATFORM,
                                                 "BUILDPLATFORM", PLATFORM, "TARGETOS", "linux", "BUILDOS",
                                                 "linux", "TARGETARCH", "amd64", "BUILDARCH", "amd64"),
                            .declared = json_object(),
                            .sections = calloc(MAX_SECTIONS, sizeof *script.sections)};
    if (!script.globals || !script.declared || !script.sections) return error_no_memory(err);
    const struct section *target = read_files(&script, err) < 0 ? NULL : plan(&script, err);
    if (!target) return -1;
    for (struct section *section = script.sections; section <= target; section++)
        for (size_t i = section->first; section->is_needed && i < section->end; i++)
            if (perform(&script, section, i, err) < 0) return -1;
    warn_of_unused_arguments(&script);
    return stage_from_stage(stage, &target->stage, err);
}
