/* The tools that a model is offered, and their arguments. */
#pragma once

#include "host/api/mcp/answer.h"

#define DEFAULT_TIMEOUT_S 30
#define MAX_TIMEOUT_S 3600
#define HANDLE "sandbox_id"

struct chore;

/* What a server says of itself. */
struct offer {
    const char *instructions;   /* beside the general ones */
    const char *const *allowed; /* its sandboxes' rules, ending with NULL; may be NULL */
    bool is_bridged;
    bool has_handles; /* as nothing but an argument can say which sandbox a call is for */
};

enum parameter_kind {
    PARAMETER_TEXT,    /* with no NUL */
    PARAMETER_CONTENT, /* any string */
    PARAMETER_SECONDS,
    PARAMETER_COUNT,
};

struct parameter {
    const char *name, *description;
    enum parameter_kind kind;
    bool is_required;
    double least, most, fallback;            /* of a number */
    const char *const *choices;              /* of a text, ending with NULL; the first is the default */
    const char *(*spell)(const char *given); /* the choice that is meant by it, or NULL */
};

struct tool {
    const char *name, *title, *description;
    const struct parameter *parameters; /* ends with a zeroed one */
    /* Finishes the chore, now or later. */
    void (*start)(struct chore *chore);
    bool only_reads, uses_network;
    bool ends_sandbox; /* and so is offered only with handles */
};

extern const struct tool tool_execute_code, tool_run_command, tool_read_file, tool_write_file,
    tool_list_files, tool_close_sandbox;

#define NETWORK_WORDS_BYTES 1000

/* A sentence or two on what its sandboxes can reach. */
void offer_word_network(const struct offer *offer, char out[static NETWORK_WORDS_BYTES]);

json_t *tools_describe(const struct offer *offer);
const struct tool *tool_find(const char *name, bool has_handles);
/* Returns the arguments, with their defaults; or NULL, having failed the answer. `given` may be NULL. */
json_t *tool_read_arguments(const struct tool *tool, bool has_handles, json_t *given, struct answer *answer);

/* NULL unless the value is a string with no NUL. */
const char *plain_text(const json_t *value);
