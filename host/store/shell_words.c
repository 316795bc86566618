#include "host/store/shell_words.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"
#define QUOTED_QUOTE "'\\''"

static char *put_word(char *out, const char *word) {
    bool is_plain = word[0] && !word[strspn(word, PLAIN)];
    if (is_plain) return stpcpy(out, word);
    *out++ = '\'';
    for (; *word; word++) out = *word == '\'' ? stpcpy(out, QUOTED_QUOTE) : mempcpy(out, word, 1);
    return stpcpy(out, "'");
}

char *shell_words(const char *const *words) {
    size_t size = 1;
    for (size_t i = 0; words[i]; i++) size += strlen(words[i]) * strlen(QUOTED_QUOTE) + strlen(" ''");
    char *line = malloc(size), *out = line;
    if (!line) return NULL;
    *out = '\0';
    for (size_t i = 0; words[i]; i++) out = put_word(i ? stpcpy(out, " ") : out, words[i]);
    return line;
}
