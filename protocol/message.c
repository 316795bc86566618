#include "protocol/message.h"

#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <inttypes.h>

/* clang-format off */
#define PLACE_FIELDS FIELD(struct flow, lane), FIELD(struct flow, offset)
#define LEASE_FIELD(member) FIELD_AS("lease_" #member, struct start, leases.member)
#define USAGE_FIELD(member) FIELD_AS(#member, struct exit, usage.member)

static const struct field *const fields[MSG_COUNT] = {
    [MSG_HELLO] = FIELDS(
        FIELD(struct hello, version), FIELD(struct hello, oldest), FIELD(struct hello, capabilities),
        FIELD(struct hello, secret), FIELD(struct hello, entropy), FIELD(struct hello, time_ns),
        FIELD(struct hello, hostname), FIELD(struct hello, compress), FIELD(struct hello, jobs),
        FIELD(struct hello, session), FIELD(struct hello, next_secret), FIELD(struct hello, machine_id),
        FIELD(struct hello, capture), FIELD(struct hello, capture_fault)),
    [MSG_REFUSE] = FIELDS(FIELD(struct refuse, error)),
    [MSG_FREEZE] = FIELDS(FIELD(struct freeze, flush), FIELD(struct freeze, scrub)),
    [MSG_START] = FIELDS(
        FIELD(struct start, operation), FIELD(struct start, user), FIELD(struct start, window),
        FIELD(struct start, input), FIELD(struct start, argv), FIELD(struct start, env),
        FIELD(struct start, workdir), FIELD(struct start, terminal),
        FIELD_AS("rows", struct start, size.rows), FIELD_AS("columns", struct start, size.columns),
        FIELD(struct start, cpu_time_ms), FIELD(struct start, max_memory_bytes),
        FIELD(struct start, max_processes), FIELD(struct start, path), FIELD(struct start, new_path),
        FIELD(struct start, recursive), FIELD(struct start, depth), FIELD(struct start, interval_ms),
        FIELD(struct start, quiet_start), FIELD(struct start, describe), FIELD(struct start, attribute_prefix),
        FIELD(struct start, attributes), FIELD(struct start, check), FIELD(struct start, patience_ms),
        FIELD(struct start, paths), FIELD(struct start, mount), FIELD(struct start, exclusive),
        FIELD(struct start, no_parents), FIELD(struct start, uid), FIELD(struct start, gid), FIELD(struct start, mode),
        LEASE_FIELD(names), LEASE_FIELD(sizes), LEASE_FIELD(times_ms),
        LEASE_FIELD(masked), LEASE_FIELD(mask)),
    [MSG_ATTACH] = FIELDS(FIELD(struct attach, stdout_offset), FIELD(struct attach, stderr_offset)),
    [MSG_STARTED] = FIELDS(
        FIELD(struct started, pid), FIELD(struct started, input_offset), FIELD(struct started, signal_sequence),
        FIELD(struct started, run_ms)),
    [MSG_DATA] = FIELDS(
        PLACE_FIELDS, FIELD(struct flow, unpacked_len), FIELD(struct flow, checksum), FIELD(struct flow, bytes)),
    [MSG_CREDIT] = FIELDS(PLACE_FIELDS),
    [MSG_GAP] = FIELDS(PLACE_FIELDS),
    [MSG_END] = FIELDS(PLACE_FIELDS),
    [MSG_SIGNAL] = FIELDS(FIELD(struct signal, sequence), FIELD(struct signal, number), FIELD(struct signal, target)),
    [MSG_RESIZE] = FIELDS(FIELD(struct window_size, rows), FIELD(struct window_size, columns)),
    [MSG_USAGE] = FIELDS(
        FIELD(struct usage, cpu_ms), FIELD(struct usage, peak_memory_bytes), FIELD(struct usage, read_bytes),
        FIELD(struct usage, written_bytes), FIELD(struct usage, oom_kills)),
    [MSG_EXIT] = FIELDS(
        FIELD(struct exit, code), FIELD(struct exit, signal), FIELD(struct exit, cause),
        FIELD(struct exit, error), FIELD(struct exit, message), FIELD(struct exit, run_ms),
        USAGE_FIELD(cpu_ms), USAGE_FIELD(peak_memory_bytes), USAGE_FIELD(read_bytes),
        USAGE_FIELD(written_bytes), USAGE_FIELD(oom_kills)),
    [MSG_LOOKUP] = FIELDS(FIELD(struct destination, name)),
    [MSG_CONNECT] = FIELDS(
        FIELD(struct destination, name), FIELD(struct destination, address), FIELD(struct destination, port)),
    [MSG_VERDICT] = FIELDS(FIELD(struct refuse, error)),
    [MSG_TUNNEL] = FIELDS(FIELD(struct tunnel_request, secret), FIELD(struct tunnel_request, port),
        FIELD(struct tunnel_request, is_framed)),
};
/* clang-format on */

const struct vocabulary message_vocabulary = {fields, MSG_COUNT, sizeof(struct message)};

int hello_check_version(const struct hello *hello, struct error *err) {
    if (hello->version >= PROTOCOL_OLDEST_VERSION && hello->oldest <= PROTOCOL_VERSION) return 0;
    return error_set(err, EPROTONOSUPPORT,
                     "the other side speaks versions %" PRIu64 " to %" PRIu64 ", and this one %d to %d",
                     hello->oldest, hello->version, PROTOCOL_OLDEST_VERSION, PROTOCOL_VERSION);
}

bool hello_offers(const struct hello *hello, const char *capability) {
    for (const char *const *offered = hello->capabilities; *offered; offered++)
        if (strcmp(*offered, capability) == 0) return true;
    return false;
}

int secret_from_text(uint8_t secret[static SECRET_BYTES], const char *text, struct error *err) {
    enum { LEAST = 16, MOST = 512 };
    if (text_starts_with(text, UTF8_MARK)) text += strlen(UTF8_MARK);
    memset(secret, 0, SECRET_BYTES);
    size_t len = 0;
    for (; *text; text++) {
        if (strchr(" \t\r\n", *text)) continue;
        uint8_t *byte = &secret[len++ % SECRET_BYTES];
        *byte = (uint8_t)(*byte * 17 + (uint8_t)*text);
    }
    if (len >= LEAST && len <= MOST) return 0;
    error_format(err, EINVAL, "a secret must have %d to %d characters, and this one has %zu", LEAST, MOST,
                 len);
    return error_remedy(err, "make one with `head -c 24 /dev/urandom | base64`");
}
