#include "guest/secret.h"

#include "guest/platform.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>

static uint8_t secret[SECRET_BYTES];
static bool is_set;

int secret_load(struct error *err) {
    char text[SECRET_MAX_TEXT_BYTES];
    if (platform->was_started_by_kiln()) return 0;
    if (read_text_at(AT_FDCWD, BAKED_SECRET, text, sizeof text) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "read " BAKED_SECRET);
    is_set = true;
    return secret_from_text(secret, text, err) < 0 ? error_wrap(err, BAKED_SECRET) : 0;
}

bool secret_matches(struct bytes offered) {
    if (!is_set || offered.len != SECRET_BYTES) return false;
    uint8_t difference = 0;
    for (size_t i = 0; i < SECRET_BYTES; i++) difference |= secret[i] ^ offered.data[i];
    return difference == 0;
}

/* The next secret counts too: a host whose link was cut cannot know whether the change was made. */
bool secret_admits(const struct hello *hello) {
    if (is_set ? !secret_matches(hello->secret) && !secret_matches(hello->next_secret)
               : hello->secret.len != SECRET_BYTES)
        return false;
    memcpy(secret, (hello->next_secret.len == SECRET_BYTES ? hello->next_secret : hello->secret).data,
           SECRET_BYTES);
    is_set = true;
    return true;
}
