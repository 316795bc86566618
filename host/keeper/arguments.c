#include "host/keeper/arguments.h"

#include <stdarg.h>
#include <stdio.h>

void arguments_add_all(struct arguments *args, const char *const *list) {
    for (; *list && args->count < COUNT_OF(args->argv) - 1; list++) args->argv[args->count++] = *list;
    args->overflowed |= *list != NULL;
}

const char *arguments_format(struct arguments *args, const char *format, ...) {
    char *word = args->text + args->text_used;
    size_t room = sizeof args->text - args->text_used;
    va_list values;
    va_start(values, format);
    int len = vsnprintf(word, room, format, values);
    va_end(values);
    if (len < 0 || (size_t)len >= room) {
        args->overflowed = true;
        return "";
    }
    args->text_used += (size_t)len + 1;
    return word;
}

int arguments_check(const struct arguments *args, struct error *err) {
    return args->overflowed ? error_set(err, E2BIG, "the command line for %s is too long", args->argv[0]) : 0;
}
