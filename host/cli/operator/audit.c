/* `kiln audit`: searches and exports the audit log. */
#include "host/cli/command.h"
#include "host/cli/home.h"
#include "host/cli/operator/cluster_audit.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "host/store/search.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <string.h>

#define TEXT_BYTES 300 /* of an event, in a line for people */
#define OUTPUT_MARGIN "    | "
#define SECONDS_OF_TIME_BYTES 19

/* ---- Options ---- */

static int store_moment(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    (void)spec;
    int64_t ms;
    uint64_t ago_ms;
    /* A bare number could as well be a year, or a count of days. */
    if (value[strspn(value, "0123456789.")] && quantity_ms(value, &ago_ms, err) == 0) {
        ms = time_now_ms() - (int64_t)ago_ms;
    } else if (time_parse(value, &ms) < 0) {
        error_format(err, EINVAL, "'%s' is not a moment", value);
        return error_remedy(err,
                            "give a time ago, such as 2h, or one such as 2026-01-31 or 2026-01-31T14:00Z");
    }
    *(int64_t *)field = MAX(ms, 1);
    return 0;
}

/* Ids outgrow what a count may be. */
static int read_id(const char *text, uint64_t *value, struct error *err) {
    errno = 0;
    *value = (uint64_t)strtoll(text, NULL, 10);
    if (!errno && *value && !text[strspn(text, "0123456789")]) return 0;
    return error_set(err, EINVAL, "'%s' is not a number from the log", text);
}

static char *join_words(char **words) {
    size_t size = 1;
    for (char **word = words; *word; word++) size += strlen(*word) + 1;
    char *line = calloc(1, size);
    for (char *end = line; line && *words; words++) end = stpcpy(stpcpy(end, *words), " ");
    return line;
}

/* ---- Output, which is a guest's, and must not drive the terminal ---- */

/* Tabs stay. */
static void print_escaped_line(FILE *out, const uint8_t *at, const uint8_t *end) {
    while (at < end) {
        const uint8_t *tab = memchr(at, '\t', (size_t)(end - at));
        size_t len = (size_t)(OR_DEFAULT(tab, end) - at), size = len * strlen("\\xNN") + 1;
        AUTO_FREE char *escaped = malloc(size);
        if (escaped) text_escape(escaped, size, at, len, TEXT_ONE_LINE);
        fprintf(out, "%s%s", OR_DEFAULT(escaped, "..."), tab ? "\t" : "");
        at += len + (tab != NULL);
    }
}

static void print_escaped(FILE *out, const char *margin, struct bytes bytes) {
    for (size_t at = 0; at < bytes.len;) {
        const uint8_t *line = bytes.data + at, *newline = memchr(line, '\n', bytes.len - at);
        size_t len = newline ? (size_t)(newline - line) : bytes.len - at;
        at += len + 1;
        fputs(margin, out);
        print_escaped_line(out, line, line + len - (newline && len && line[len - 1] == '\r'));
        if (newline || margin[0]) fputc('\n', out);
    }
}

static void note_gap(uint64_t bytes) {
    show_flush();
    if (bytes) say("%" PRIu64 " bytes of output were not kept here", bytes);
}

struct replay {
    uint64_t offsets[KILN_STDERR + 1];
    bool is_terminal[KILN_STDERR + 1];
};

static int replay_piece(void *data, const struct piece_of_output *piece) {
    struct replay *replay = data;
    note_gap(piece->offset - replay->offsets[piece->from]);
    replay->offsets[piece->from] = piece->offset + piece->bytes.len;
    FILE *out = piece->from == KILN_STDERR ? stderr : stdout;
    if (replay->is_terminal[piece->from])
        print_escaped(out, "", piece->bytes);
    else
        fwrite(piece->bytes.data, 1, piece->bytes.len, out);
    return 0;
}

static int replay_output(const char *home, uint64_t event) {
    struct replay replay = {
        .is_terminal = {[KILN_STDOUT] = isatty(STDOUT_FILENO), [KILN_STDERR] = isatty(STDERR_FILENO)}};
    uint64_t printed_bytes;
    struct error err;
    if (search_output(home, event, replay_piece, &replay, &printed_bytes, &err) < 0) return say_failure(&err);
    note_gap(printed_bytes - replay.offsets[KILN_STDOUT] - replay.offsets[KILN_STDERR]);
    return 0;
}

/* ---- Events ---- */

/* Prints a member that is text, or "-". */
static void print_member(const json_t *object, const char *name, const char *margin, int width) {
    char escaped[TEXT_BYTES];
    const char *text = OR_DEFAULT(text_or_null(object, name), "-");
    text_escape(escaped, sizeof escaped, text, strlen(text), TEXT_ONE_LINE);
    printf("%s%-*s%s", margin, width, escaped, strlen(text) >= sizeof escaped ? "..." : "");
}

static void print_ending(const json_t *event) {
    const json_t *detail = json_object_get(event, "detail"), *result = json_object_get(detail, "result"),
                 *status = json_object_get(result, "exit_code"),
                 *duration = json_object_get(event, "duration_ms");
    if (json_is_null(json_object_get(event, "ended"))) fputs("  (not ended)", stdout);
    if (flag_at(event, "guests_word")) fputs("  (the guest's word)", stdout);
    if (!json_is_integer(duration) && !json_is_object(result)) return;
    if (json_is_object(result))
        print_member(result, "reason", "  (", 0);
    else
        fputs("  (ended", stdout);
    if (json_is_string(json_object_get(result, "error_name"))) print_member(result, "error_name", ", ", 0);
    if (status) printf(", status %" JSON_INTEGER_FORMAT, json_integer_value(status));
    if (json_is_integer(duration)) printf(", %s", phrase_of_ms((uint64_t)json_integer_value(duration)).text);
    putchar(')');
}

static void print_connection(const json_t *detail) {
    if (json_is_string(json_object_get(detail, "rule"))) print_member(detail, "rule", "; needs --allow ", 0);
    if (!json_is_integer(json_object_get(detail, "wall_ms"))) return;
    print_member(detail, "address", "  (", 0);
    printf(", sent %s, received %s, %s)", phrase_of_bytes(count_at(detail, "sent_bytes")).text,
           phrase_of_bytes(count_at(detail, "received_bytes")).text,
           phrase_of_ms(count_at(detail, "wall_ms")).text);
}

static void print_output(const json_t *event) {
    for (const char *const *name = (const char *const[]){"stdout", "stderr", NULL}; *name; name++) {
        const json_t *text = json_object_get(event, *name);
        print_escaped(stdout, OUTPUT_MARGIN,
                      (struct bytes){(const uint8_t *)json_string_value(text), json_string_length(text)});
    }
    json_int_t omitted = number_at(event, "omitted_bytes");
    if (omitted) printf("    %" JSON_INTEGER_FORMAT " bytes of its middle were not kept\n", omitted);
}

static bool print_line(void *count, json_t *event) {
    ++*(uint64_t *)count;
    const json_t *detail = json_object_get(event, "detail");
    printf("%6" PRId64 "  %.*sZ", number_at(event, "id"), SECONDS_OF_TIME_BYTES, text_at(event, "time"));
    if (json_object_get(event, "node")) print_member(event, "node", "  ", 8);
    print_member(event, "sandbox", "  ", 16);
    print_member(event, "actor", "  ", 8);
    print_member(event, "kind", "  ", 9);
    if (json_object_get(detail, "action")) print_member(detail, "action", " ", 0);
    print_member(event, "text", " ", 0);
    if (json_is_string(json_object_get(detail, "error"))) print_member(detail, "error", "  failed: ", 0);
    if (json_object_get(detail, "host")) print_connection(detail);
    print_ending(event);
    putchar('\n');
    print_output(event);
    return !ferror(stdout);
}

static bool print_json_line(void *data, json_t *event) {
    (void)data;
    show_json(event);
    return !ferror(stdout);
}

static int search_log(struct settings *settings, char **words) {
    char home[PATH_MAX];
    struct error err;
    if (home_find(home, &err) < 0) return say_failure(&err);
    if (settings->operating.output_of) {
        if (settings->given.count == 1 && !*words) return replay_output(home, settings->operating.output_of);
        error_format(&err, EINVAL, "--output-of takes no other option and no words");
        return say_failure(&err);
    }

    struct audit_query query = settings->operating.query;
    AUTO_FREE char *line = join_words(words);
    if (!(query.words = line)) return say_failure(&NO_MEMORY);
    uint64_t count = 0;
    bool (*print)(void *, json_t *) = settings->json ? print_json_line : print_line;
    bool asks_all = !settings->operating.is_local && cluster_audit_is_at_hand(home);
    if ((asks_all ? cluster_audit_search(&query, print, &count, &err)
                  : search_each(home, &query, print, &count, &err)) < 0)
        return say_failure(&err);
    show_flush();
    if (!settings->json && count == 0) say("no event in %s matches", asks_all ? "the cluster" : home);
    return 0;
}

static const struct option_spec filter_specs[] = {
    {"sandbox", "ID", "only this sandbox's", TEXT(operating.query.sandbox)},
    {"job", "N", "only this job's", NUMBER(operating.query.job, read_id, 1)},
    {"kind", "KIND[,KIND...]", "only of these kinds", TEXT(operating.query.kinds)},
    {"owner", "NAME", "only this owner's", TEXT(operating.query.owner)},
    {"since", "WHEN", "only from then on", INTO(operating.query.since_ms, store_moment)},
    {"until", "WHEN", "only up to then", INTO(operating.query.until_ms, store_moment)},
    {"limit", "N", "only the latest this many", NUMBER(operating.query.limit, quantity_count, 1)},
    {"local", NULL, "on a node of a cluster, only that node's", FLAG(operating.is_local)},
    {0},
};

static const struct option_spec output_specs[] = {
    {"output", NULL, "add what each command printed", FLAG(operating.query.with_output)},
    {"output-of", "EVENT", "print only what this event's command printed",
     NUMBER(operating.output_of, read_id, 1)},
    {0},
};

static const struct option_group filter_options = {"Which events", filter_specs};
static const struct option_group output_options = {"Commands' output", output_specs};

const struct command command_audit = {
    .path = "kiln audit",
    .operands = "[WORD...]",
    .summary = "Search the log of what ran, and of what it printed",
    .details = "Events are listed oldest first, and with --json one to a line. Each WORD must be\n"
               "in an event's text, details or output, in any case. The kinds are sandbox,\n"
               "command, terminal, cell, context, file, connection, network, port, secret,\n"
               "snapshot, template, build, volume, schedule, key, budget, node, process, change\n"
               "and gap. WHEN is a time ago, such as 2h, or is like 2026-01-31 or\n"
               "2026-01-31T14:00, in UTC by default.\n"
               "\n"
               "Example:\n"
               "  kiln audit --since 1d --kind command --output traceback\n",
    .options = OPTIONS(&filter_options, &output_options, &settings_help, &settings_json),
    .most_operands = ANY_OPERANDS,
    .run = search_log,
};
