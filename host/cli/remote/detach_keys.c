#include "host/cli/remote/detach_keys.h"

#define FIRST_KEY 0x1d
#define SECOND_KEY 'd'

int detach_keys_sift(struct detach_keys *keys, struct bytes typed, struct buffer *out) {
    int failed = 0;
    for (size_t i = 0; i < typed.len && !keys->are_typed; i++) {
        uint8_t key = typed.data[i];
        keys->are_typed = keys->is_half_typed && key == SECOND_KEY;
        if (keys->is_half_typed && !keys->are_typed) failed |= buffer_append(out, &(uint8_t){FIRST_KEY}, 1);
        if (key != FIRST_KEY && !keys->are_typed) failed |= buffer_append(out, &key, 1);
        keys->is_half_typed = key == FIRST_KEY && !keys->is_half_typed;
    }
    return failed;
}
