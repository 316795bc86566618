#include "host/keeper/drivers/rest.h"

#include "host/disk/members.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <llhttp.h>
#include <poll.h>

#define MAX_ANSWER_BYTES (16 * KIB)
#define LAST_WORDS_MS 2000

struct response {
    llhttp_t parser;
    struct buffer body;
    bool is_whole;
};

static void response_free(struct response *response) {
    buffer_free(&response->body);
}

static int on_body(llhttp_t *parser, const char *bytes, size_t len) {
    return buffer_append(&CONTAINER_OF(parser, struct response, parser)->body, bytes, len);
}

static int on_whole(llhttp_t *parser) {
    CONTAINER_OF(parser, struct response, parser)->is_whole = true;
    return 0;
}

/* Requests are short and go one at a time, so a socket that cannot take one has a VMM that is stuck. */
static int send_request(int fd, const char *request, const json_t *body, struct error *err) {
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : strdup("");
    if (!text) return error_no_memory(err);
    if (dprintf(fd, "%s HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s", request,
                strlen(text), text) < 0 &&
        errno != EPIPE)
        return error_errno(err, "send %s to the VMM", request);
    return 0;
}

/* A VMM that hangs up is about to exit, and how it does so says more. */
static int receive(int fd, struct response *response, uint64_t until_ms, struct error *err) {
    static const llhttp_settings_t events = {.on_body = on_body, .on_message_complete = on_whole};
    llhttp_init(&response->parser, HTTP_RESPONSE, &events);
    char bytes[4 * KIB];
    for (size_t total = 0; !response->is_whole;) {
        if (vigil_await(fd, POLLIN, until_ms, err) < 0) return -1;
        ssize_t len = read(fd, bytes, sizeof bytes);
        if (len <= 0) {
            vigil_await(-1, 0, monotonic_ms() + LAST_WORDS_MS, err);
            return error_set(err, ECONNRESET, "the VMM closed its API");
        }
        if ((total += (size_t)len) > MAX_ANSWER_BYTES ||
            llhttp_execute(&response->parser, bytes, (size_t)len) != HPE_OK)
            return error_set(err, EPROTO, "the VMM's answer is too long, or not HTTP");
    }
    return 0;
}

int rest_call(int fd, const char *request, json_t *body, json_t **answer, uint64_t until_ms,
              struct error *err) {
    json_auto_t *owned = body;
    AUTO(response_free) struct response response = {0};
    if (send_request(fd, request, owned, err) < 0 || receive(fd, &response, until_ms, err) < 0) return -1;
    json_auto_t *said =
        json_loadb((const char *)buffer_bytes(&response.body).data, response.body.len, 0, NULL);
    if (response.parser.status_code / 100 != 2)
        return error_set(err, ENOTSUP, "the VMM refused %s: %.400s", request, text_at(said, "fault_message"));
    if (answer) *answer = json_incref(said);
    return 0;
}
