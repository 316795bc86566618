#include "host/store/sieve.h"

#include <string.h>
#include <wchar.h>
#include <wctype.h>

#define BLANKS " \t\r\n"

/* Writes the character at the front in lower case, and returns how long it was. What is no character stays.
 */
static size_t fold_character(struct bytes text, char **out) {
    wchar_t wide;
    size_t len = mbrtowc(&wide, (const char *)text.data, text.len, &(mbstate_t){0});
    size_t folded =
        len > text.len ? SIZE_MAX : wcrtomb(*out, (wchar_t)towlower(towupper((wint_t)wide)), &(mbstate_t){0});
    if (folded == SIZE_MAX) {
        **out = (char)text.data[0];
        len = folded = 1;
    }
    *out += folded;
    return len;
}

/* Replaces what the buffer holds with the text in lower case, and a NUL after it. */
static int fold(const struct sieve *sieve, struct bytes text, struct buffer *folded) {
    buffer_consume(folded, folded->len);
    char *start = (char *)buffer_reserve(folded, 2 * text.len + 1), *out = start;
    if (!start) return -1;
    locale_t before = uselocale(sieve->unicode);
    for (size_t i = 0; i < text.len;) {
        uint8_t byte = text.data[i];
        if (byte >= 0x80) {
            i += fold_character((struct bytes){text.data + i, text.len - i}, &out);
        } else {
            *out++ = (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
            i++;
        }
    }
    uselocale(before);
    *out = '\0';
    folded->len = (size_t)(out - start);
    return 0;
}

int sieve_init(struct sieve *sieve, const char *words, struct error *err) {
    *sieve = (struct sieve){0};
    if (!words) return 0;
    sieve->unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    if (fold(sieve, (struct bytes){(const uint8_t *)words, strlen(words)}, &sieve->folded_words) < 0)
        return error_no_memory(err);

    const char *at = (const char *)sieve->folded_words.memory;
    for (size_t len; at += strspn(at, BLANKS), (len = strcspn(at, BLANKS)) > 0; at += len) {
        if (sieve->count == SIEVE_WORDS) {
            error_format(err, EINVAL, "a search takes at most %d words", SIEVE_WORDS);
            return error_remedy(err, "keep the rarest of them");
        }
        sieve->words[sieve->count++] = (struct bytes){(const uint8_t *)at, len};
    }
    return 0;
}

void sieve_free(struct sieve *sieve) {
    if (sieve->unicode) freelocale(sieve->unicode);
    buffer_free(&sieve->folded_words);
    buffer_free(&sieve->folded_text);
}

void sieve_reset(struct sieve *sieve) {
    sieve->missing = sieve->count ? UINT64_MAX >> (SIEVE_WORDS - sieve->count) : 0;
}

void sieve_pour(struct sieve *sieve, struct bytes text) {
    if (!sieve->missing || text.len == 0) return;
    if (fold(sieve, text, &sieve->folded_text) < 0) {
        sieve->is_out_of_memory = true;
        return;
    }
    struct bytes folded = buffer_bytes(&sieve->folded_text);
    for (size_t i = 0; folded.len > 0 && i < sieve->count; i++)
        if (memmem(folded.data, folded.len, sieve->words[i].data, sieve->words[i].len))
            sieve->missing &= ~(1ULL << i);
}

void sieve_pour_json(struct sieve *sieve, json_t *value) {
    sieve_pour(sieve, (struct bytes){(const uint8_t *)json_string_value(value), json_string_length(value)});
    for (size_t i = 0; i < json_array_size(value); i++) sieve_pour_json(sieve, json_array_get(value, i));
    for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member))
        sieve_pour_json(sieve, json_object_iter_value(member));
}
