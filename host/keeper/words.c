#include "host/keeper/words.h"

#include <stdarg.h>
#include <stdio.h>

void words_add_all(struct words *words, const char *const *list) {
    for (; *list && words->count < COUNT_OF(words->argv) - 1; list++) words->argv[words->count++] = *list;
    words->overflowed |= *list != NULL;
}

const char *words_format(struct words *words, const char *format, ...) {
    char *word = words->text + words->text_used;
    size_t room = sizeof words->text - words->text_used;
    va_list args;
    va_start(args, format);
    int len = vsnprintf(word, room, format, args);
    va_end(args);
    if (len < 0 || (size_t)len >= room) {
        words->overflowed = true;
        return "";
    }
    words->text_used += (size_t)len + 1;
    return word;
}

int words_check(const struct words *words, struct error *err) {
    return words->overflowed ? error_set(err, E2BIG, "the command line for %s is too long", words->argv[0])
                             : 0;
}
