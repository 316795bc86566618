#include "host/notary/terms.h"

#define ALPHANUMERICS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME_CHARACTERS ALPHANUMERICS "_.-"
#define TOKEN_CHARACTERS ALPHANUMERICS "!#$%&'*+-.^_`|~"
#define MAX_NAME_BYTES 128

/* clang-format off */
#define OF_TERMS(member) FIELD(struct terms, member)
static const struct field *const fields[NOTE_COUNT] = {
    [NOTE_TERMS] = FIELDS(
        OF_TERMS(secret_names), OF_TERMS(secret_values), OF_TERMS(secret_hosts), OF_TERMS(header_hosts),
        OF_TERMS(header_names), OF_TERMS(header_values), OF_TERMS(seed), OF_TERMS(trusted)),
    [NOTE_ANSWER] = FIELDS(FIELD(struct notary_answer, certificate), FIELD(struct notary_answer, failure)),
    [NOTE_CONNECTION] = FIELDS(FIELD(struct handover, name), FIELD(struct handover, port)),
};
/* clang-format on */

const struct vocabulary note_vocabulary = {fields, NOTE_COUNT, sizeof(struct note)};

bool placeholder_find(const char *text, struct placeholder *found) {
    for (const char *start; (start = strstr(text, PLACEHOLDER_OPENING));) {
        const char *name = start + strlen(PLACEHOLDER_OPENING);
        text = name + strspn(name, NAME_CHARACTERS);
        *found = (struct placeholder){start, text + 1, name, (size_t)(text - name)};
        if (*text == '}') return true;
    }
    return false;
}

int terms_find_secret(const struct terms *terms, const struct placeholder *placeholder) {
    for (int row = 0; terms->secret_names[row]; row++) {
        const char *name = terms->secret_names[row];
        if (strncmp(name, placeholder->name, placeholder->name_len) == 0 && !name[placeholder->name_len])
            return row;
    }
    return -1;
}

bool is_secret_name(const char *text) {
    size_t len = strspn(text, NAME_CHARACTERS);
    return len > 0 && len <= MAX_NAME_BYTES && !text[len];
}

bool is_header_name(const char *text) {
    return text[0] && !text[strspn(text, TOKEN_CHARACTERS)];
}

bool is_framing_header(const char *name) {
    static const char *const names[] = {"Host", "Content-Length", "Transfer-Encoding", "Connection",
                                        "Upgrade"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(name, names[i]) == 0) return true;
    return false;
}
