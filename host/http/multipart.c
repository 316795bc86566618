#include "host/http/multipart.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MAX_BOUNDARY_BYTES 200 /* RFC 2046 allows 70 */
#define MAX_HEAD_BYTES (16 * KIB)
#define DELIMITER_START "\r\n--"
#define DISPOSITION "\r\nContent-Disposition:"
#define BLANKS " \t"

struct multipart {
    enum { IN_PREAMBLE, IN_HEAD, IN_CONTENT, IN_EPILOGUE } place;
    char delimiter[sizeof DELIMITER_START + MAX_BOUNDARY_BYTES];
    size_t delimiter_len;
    size_t matched_len; /* how much of the delimiter the input so far ends with */
    size_t head_len;
    char head[MAX_HEAD_BYTES + 1]; /* all from a delimiter to the empty line */
};

/* Python's httpx doubles backslashes and JavaScript's FormData does not, so a lone one stands for itself,
 * also before the closing quote. Neither escapes %, so only the likely codes are undone: "frame%03d" is a
 * name. */
static char take_quoted_char(char **text) {
    static const struct {
        const char *escape;
        char meaning;
    } ESCAPES[] = {{"%22", '"'}, {"%0A", '\n'}, {"%0D", '\r'}, {"%09", '\t'}, {"\\\\", '\\'}};

    for (size_t i = 0; i < COUNT_OF(ESCAPES); i++) {
        if (!text_starts_with(*text, ESCAPES[i].escape)) continue;
        *text += strlen(ESCAPES[i].escape);
        return ESCAPES[i].meaning;
    }
    if (text_starts_with(*text, "\\\"") && strchr(*text + 2, '"')) ++*text;
    return *(*text)++;
}

/* Takes the next `key=value;` off the front of a header's parameters, and ends both in place. */
static bool take_parameter(char **rest, const char **key, const char **value) {
    char *from = *rest + strspn(*rest, BLANKS ";");
    char *equals = strchr(from, '=');
    if (!equals) return false;
    *key = from;
    from[strcspn(from, BLANKS "=")] = '\0';

    from = equals + 1 + strspn(equals + 1, BLANKS);
    char *to = from;
    *value = to;
    if (*from == '"') {
        for (from++; *from && *from != '"';) *to++ = take_quoted_char(&from);
        if (!*from) return false;
    } else {
        to = from += strcspn(from, BLANKS ";");
    }
    *rest = *from ? from + 1 : from;
    *to = '\0';
    return true;
}

static const char *find_boundary(char *content_type) {
    const char *key, *value;
    for (char *rest = strchrnul(content_type, ';'); take_parameter(&rest, &key, &value);)
        if (strcasecmp(key, "boundary") == 0) return value;
    return "";
}

static int set_delimiter(struct multipart *multipart, const char *content_type, struct error *err) {
    AUTO_FREE char *copy = strdup(OR_DEFAULT(content_type, ""));
    if (!copy) return error_no_memory(err);
    const char *boundary = find_boundary(copy);
    if (!*boundary || strlen(boundary) > MAX_BOUNDARY_BYTES || strpbrk(boundary, "\r\n")) {
        error_set(err, EINVAL, "the Content-Type names no boundary of 1 to %d bytes", MAX_BOUNDARY_BYTES);
        return error_remedy(err, "let your HTTP library set that header for the form");
    }
    multipart->delimiter_len =
        snprintf(multipart->delimiter, sizeof multipart->delimiter, DELIMITER_START "%s", boundary);
    multipart->matched_len = strlen("\r\n"); /* the first delimiter needs no line before it */
    return 0;
}

struct multipart *multipart_open(const char *content_type, struct error *err) {
    AUTO_FREE struct multipart *multipart = calloc(1, sizeof *multipart);
    if (!multipart) *err = NO_MEMORY;
    return multipart && set_delimiter(multipart, content_type, err) == 0 ? TAKE(multipart) : NULL;
}

void multipart_free(struct multipart *multipart) {
    free(multipart);
}

static struct bytes take(struct bytes *input, size_t len) {
    struct bytes taken = {input->data, len};
    *input = (struct bytes){input->data + len, input->len - len};
    return taken;
}

/* How many bytes come before anything that is, or may turn out to be, a delimiter. */
static size_t plain_len(const struct multipart *multipart, struct bytes input) {
    const uint8_t *found = memmem(input.data, input.len, multipart->delimiter, multipart->delimiter_len);
    size_t tail_len = MIN(input.len, multipart->delimiter_len - 1);
    if (!found) found = memrchr(input.data + input.len - tail_len, '\r', tail_len);
    return found ? (size_t)(found - input.data) : input.len;
}

/* Returns the next content, if there is any. A delimiter has one CR, so none begins inside a failed match. */
static struct bytes take_content(struct multipart *multipart, struct bytes *input) {
    size_t len = multipart->matched_len ? 0 : plain_len(multipart, *input);
    if (len) return take(input, len);

    const uint8_t *delimiter = (const uint8_t *)multipart->delimiter;
    for (; input->len && multipart->matched_len < multipart->delimiter_len; take(input, 1)) {
        if (*input->data != delimiter[multipart->matched_len]) {
            struct bytes held = {delimiter, multipart->matched_len};
            multipart->matched_len = 0;
            return held;
        }
        multipart->matched_len++;
    }
    return (struct bytes){0};
}

static void read_content(struct multipart *multipart, struct bytes *input, struct multipart_event *event) {
    bool is_in_part = multipart->place == IN_CONTENT;
    struct bytes content = take_content(multipart, input);
    if (is_in_part && content.len) *event = (struct multipart_event){MULTIPART_BYTES, .bytes = content};
    if (multipart->matched_len < multipart->delimiter_len) return;

    if (is_in_part) event->kind = MULTIPART_PART_END;
    multipart->place = IN_HEAD;
    multipart->matched_len = multipart->head_len = 0;
}

static int refuse(const char *fault, struct error *err) {
    error_set(err, EINVAL, "the multipart body is malformed: %s", fault);
    return error_remedy(err, "send multipart/form-data as an HTTP library makes it");
}

static int begin_part(struct multipart *multipart, struct multipart_event *event, struct error *err) {
    char *head = multipart->head;
    if (strlen(head) != multipart->head_len) return refuse("a part's headers hold a NUL", err);
    if (!text_starts_with(head + strspn(head, BLANKS), "\r\n")) return refuse("text follows a boundary", err);

    char *line = strcasestr(head, DISPOSITION);
    if (!line) return refuse("a part has no Content-Disposition", err);
    line += strlen(DISPOSITION);
    line[strcspn(line, "\r\n")] = '\0';

    const char *key, *value;
    for (char *rest = strchrnul(line, ';'); take_parameter(&rest, &key, &value);) {
        if (strcasecmp(key, "name") == 0) event->name = value;
        if (strcasecmp(key, "filename") == 0) event->filename = value;
    }
    if (!event->name) return refuse("a part has no name", err);
    event->kind = MULTIPART_PART;
    multipart->place = IN_CONTENT;
    return 0;
}

static int read_head(struct multipart *multipart, struct bytes *input, struct multipart_event *event,
                     struct error *err) {
    if (multipart->head_len == MAX_HEAD_BYTES) return refuse("a part's headers are over 16 KiB", err);
    multipart->head[multipart->head_len++] = *take(input, 1).data;
    size_t len = multipart->head_len;
    multipart->head[len] = '\0';

    if (len == 2 && strcmp(multipart->head, "--") == 0) {
        event->kind = MULTIPART_END;
        multipart->place = IN_EPILOGUE;
    }
    bool is_whole = len >= 4 && strcmp(multipart->head + len - 4, "\r\n\r\n") == 0;
    return is_whole ? begin_part(multipart, event, err) : 0;
}

int multipart_next(struct multipart *multipart, struct bytes *input, struct multipart_event *event,
                   struct error *err) {
    *event = (struct multipart_event){.kind = MULTIPART_MORE};
    while (input->len && event->kind == MULTIPART_MORE) {
        if (multipart->place == IN_EPILOGUE)
            take(input, input->len);
        else if (multipart->place != IN_HEAD)
            read_content(multipart, input, event);
        else if (read_head(multipart, input, event, err) < 0)
            return -1;
    }
    return 0;
}
