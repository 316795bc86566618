/* The tools that run code and commands. */
#include "host/api/mcp/chore.h"
#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_COMMAND_BYTES (128 * KIB - 1) /* Linux's own, for an argument */

#define TIMEOUT(what) \
    { "timeout", what, PARAMETER_SECONDS, .least = 0.1, .most = MAX_TIMEOUT_S, .fallback = DEFAULT_TIMEOUT_S }

static void add_output(struct chore *chore, enum kiln_output from, const void *bytes, size_t len) {
    clip_add(&chore->answer.parts[from == KILN_STDERR ? ANSWER_STDERR : ANSWER_OUTPUT],
             (struct bytes){bytes, len});
}

static bool has_printed(const struct answer *answer) {
    return answer->parts[ANSWER_OUTPUT].seen_bytes || answer->parts[ANSWER_STDERR].seen_bytes;
}

/* ---- Code ---- */

static void on_cell_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    (void)cell;
    add_output(data, from, text, len);
}

/* A model's API refuses a whole conversation over one image that is not what it is said to be. */
static bool show_image(struct answer *answer, const char *base64) {
    AUTO(buffer_free) struct buffer image = {0};
    const char *type = base64 && base64_decode(&image, base64) == 0 ? image_type(buffer_bytes(&image)) : NULL;
    if (!type) return false;
    char mark[32] = "[an image, left out]";
    size_t number = answer_add_image(answer, type, buffer_bytes(&image));
    if (number) snprintf(mark, sizeof mark, "[image %zu]", number);
    clip_add_text(&answer->parts[ANSWER_OUTPUT], mark);
    return true;
}

/* Where there are words written for people, the plain text is no more than "<Markdown object>". */
static const char *words_of(const struct kiln_display *display) {
    static const char *const formats[] = {"markdown", "text", "json", "latex", "html", "svg"};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (kiln_display_get(display, formats[i])) return kiln_display_get(display, formats[i]);
    return "[a value that has no form as text or as a PNG or JPEG image]";
}

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    (void)cell;
    struct answer *answer = &((struct chore *)data)->answer;
    struct clip *output = &answer->parts[ANSWER_OUTPUT];
    clip_end_line(output);
    if (!show_image(answer, kiln_display_get(display, "png")) &&
        !show_image(answer, kiln_display_get(display, "jpeg")))
        clip_add_text(output, words_of(display));
    clip_end_line(output);
}

static void on_notice(kiln_cell *cell, const char *notice, void *data) {
    (void)cell;
    answer_note(&((struct chore *)data)->answer, "%s", notice);
}

static void add_traceback(struct answer *answer, const struct kiln_cell_result *result) {
    struct clip *part = &answer->parts[ANSWER_TRACEBACK];
    const char *traceback = OR_DEFAULT(result->traceback, "");
    clip_add_text(part, traceback);
    clip_end_line(part);
    if (result->error || strstr(traceback, result->name)) return;
    clip_add_text(part, result->name);
    clip_add_text(part, ": ");
    clip_add_text(part, OR_DEFAULT(result->value, ""));
}

static void word_cell_failure(struct chore *chore, const struct kiln_cell_result *result) {
    struct answer *answer = &chore->answer;
    answer->is_error = true;
    add_traceback(answer, result);
    if (result->reason == KILN_TIMEOUT && result->error)
        answer_note(
            answer, "%s%s. Call again with a larger \"timeout\" (at most %d), or work in smaller steps",
            result->error->message, result->lost_state ? "" : ", and its variables are kept", MAX_TIMEOUT_S);
    else if (result->error)
        answer_fail_with(answer, result->error->message, result->error->remedy);
}

static void on_cell_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    (void)cell;
    struct chore *chore = data;
    if (!result->name && !has_printed(&chore->answer))
        answer_note(&chore->answer, "the code ran, and printed nothing");
    if (result->name &&
        !chore->venue->explains(chore, &(struct kiln_result){result->reason, .error = result->error}))
        word_cell_failure(chore, result);
    chore_finish(chore);
}

static void execute_code(struct chore *chore) {
    const struct kiln_cell_options options = {
        .size = sizeof options,
        .code = chore_text(chore, "code"),
        .language = chore_text(chore, "language"),
        .soft_timeout_ms = chore->soft_timeout_ms,
        .timeout_ms = chore_timeout_ms(chore),
        .on_output = on_cell_output,
        .on_display = on_display,
        .on_notice = on_notice,
        .on_done = on_cell_done,
        .data = chore,
    };
    struct error err;
    if (chore->venue->run_cell(chore, &options, &err) < 0) chore_fail(chore, &err);
}

const struct tool tool_execute_code = {
    "execute_code",
    "Run code",
    "Run code in a Linux sandbox, as a notebook runs a cell. Variables, imports and files last from one call "
    "to the next. Returns what the code printed, the value of its last expression, charts as images, and the "
    "traceback of an error. Long output is cut in the middle.",
    (const struct parameter[]){
        {"code", "The code to run.", .is_required = true},
        {"language", "Each language has its own variables; all share the files.",
         .choices = (const char *const[]){"python", "javascript", "typescript", "bash", NULL},
         .spell = kiln_language_name},
        TIMEOUT("Seconds after which the code is interrupted."),
        {0},
    },
    .start = execute_code,
    .uses_network = true,
};

/* ---- Commands ---- */

static void on_command_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len,
                              void *data) {
    (void)job;
    add_output(data, from, bytes, len);
}

static void word_command_failure(struct chore *chore, const struct kiln_result *result) {
    struct answer *answer = &chore->answer;
    if (result->reason == KILN_TIMEOUT)
        answer_fail(answer,
                    "the command was killed at its timeout of %g s. Call again with a larger \"timeout\" (at "
                    "most %d), or start it in the background, as in `COMMAND >log 2>&1 &`",
                    chore_number(chore, "timeout"), MAX_TIMEOUT_S);
    else if (result->reason == KILN_OUT_OF_MEMORY)
        answer_fail(answer, "the command ran out of memory and was killed; work on less data at a time");
    else if (result->error)
        answer_fail_with(answer, result->error->message, result->error->remedy);
    else if (result->signal)
        answer_fail(answer, "the command was ended by signal %d (%s)", result->signal,
                    strsignal(result->signal));
    else
        answer_fail(answer, "the command exited with status %d", result->exit_code);
}

static void on_command_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct chore *chore = data;
    if (result->soft_timeout)
        answer_note(&chore->answer,
                    "this command passed its soft timeout of %g s; run long work in the background, or in "
                    "smaller steps",
                    (double)chore->soft_timeout_ms / 1000);
    if (result->exit_code == 0 && !has_printed(&chore->answer))
        answer_note(&chore->answer, "the command succeeded, and printed nothing");
    if (result->exit_code != 0 && !chore->venue->explains(chore, result)) word_command_failure(chore, result);
    chore_finish(chore);
}

static void run_command(struct chore *chore) {
    const struct kiln_job_options options = {
        .size = sizeof options,
        .argv = (const char *const[]){"bash", "-c", chore_text(chore, "command"), NULL},
        .soft_timeout_ms = chore->soft_timeout_ms,
        .timeout_ms = chore_timeout_ms(chore),
        .on_output = on_command_output,
        .on_done = on_command_done,
        .data = chore,
    };
    static const struct error too_long = {E2BIG, "the command has 128 KiB or more, so it was not run",
                                          "save it with write_file, and run that file with bash"};
    struct error err;
    if (strlen(chore_text(chore, "command")) > MAX_COMMAND_BYTES)
        chore_fail(chore, &too_long);
    else if (chore->venue->run_command(chore, &options, &err) < 0)
        chore_fail(chore, &err);
}

const struct tool tool_run_command = {
    "run_command",
    "Run a shell command",
    "Run a command line with bash in the sandbox, and return its stdout, its stderr and any exit status but "
    "0. Each call is a new shell with no input, so `cd` and variables do not carry over; files do. Long "
    "output is cut in the middle. To leave a program running, use `COMMAND >log 2>&1 &`.",
    (const struct parameter[]){
        {"command", "The command line, or a script of several lines.", .is_required = true},
        TIMEOUT("Seconds after which the command is killed."),
        {0},
    },
    .start = run_command,
    .uses_network = true,
};
