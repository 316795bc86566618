/* One instruction of a Dockerfile, as it is carried out. */
#pragma once

#include "host/build/dockerfile/context.h"
#include "host/build/dockerfile/words.h"
#include "host/build/stage.h"

/* What one FROM begins. */
struct section {
    struct stage stage;
    size_t first, end;   /* of its instructions */
    json_t *base, *name; /* the latter may be NULL */
    json_t *arguments;   /* the ARGs that it has declared, and that have values */
    bool is_needed, has_own_cmd;
};

struct step {
    struct script *script;
    struct section *section;
    struct stage *stage;
    const struct context *context;
    const json_t *instruction;
    const char *text;
    struct scope scope;
};

typedef int performer(struct step *step, struct error *err);

struct verb {
    const char *name;
    performer *perform;       /* NULL for one that has no effect in kiln */
    const char *const *flags; /* that it takes; may be NULL */
};

/* ---- verbs.c ---- */

/* Refuses, by name, an instruction or a flag that kiln does not have. */
const struct verb *verb_find(const json_t *instruction, struct error *err);
/* As it is written, or NULL. */
const char *instruction_flag(const json_t *instruction, const char *name);
/* Returns its arguments as an array, expanded, or NULL. */
json_t *step_words(const struct step *step, struct error *err);
/* Declares the arguments of an ARG in `into`. A value is from `given`, else the default, else from `outer`.
 */
int declare_arguments(const struct step *step, json_t *into, const json_t *given, const json_t *outer,
                      struct error *err);

/* ---- copy.c ---- */

performer perform_copy, perform_add;

/* ---- script.c ---- */

int script_declare(const struct step *step, struct error *err);
/* Returns a file for pour_records, from the stage or the image that the step's --from names. */
int script_gather(const struct step *step, json_t *patterns, struct error *err);
