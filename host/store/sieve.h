/* Tells whether all of some words occur in a series of texts, in any case. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>
#include <locale.h>
#include <stdbool.h>

#define SIEVE_WORDS 64

struct sieve {
    locale_t unicode; /* if the host lacks it, only ASCII letters have a case */
    struct buffer folded_words, folded_text;
    struct bytes words[SIEVE_WORDS];
    size_t count;
    uint64_t missing; /* a bit for each word */
    bool is_out_of_memory;
};

/* `words` has blanks between them, and may be NULL. Free the sieve even if this fails. */
int sieve_init(struct sieve *sieve, const char *words, struct error *err);
void sieve_free(struct sieve *sieve);

/* Starts a series. */
void sieve_reset(struct sieve *sieve);
void sieve_pour(struct sieve *sieve, struct bytes text);
/* Pours the strings in a value, without its members' names. */
void sieve_pour_json(struct sieve *sieve, json_t *value);
