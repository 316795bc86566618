#include "host/cli/operator/json_log.h"

#include "host/cli/say.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define WARNING "warning: "

static struct outlet *queue;

/* In ASCII, so that no byte of a guest's or an owner's reaches a terminal as it came. */
static void write_line(json_t *line) {
    AUTO_FREE char *text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(line);
    if (!text) return;
    size_t len = strlen(text);
    text[len++] = '\n';
    if (queue)
        outlet_write(queue, text, len);
    else
        fwrite(text, 1, len, stderr);
}

static void log_message(const char *message, bool is_error) {
    bool is_warning = text_starts_with(message, WARNING);
    write_line(json_pack("{so ss so}", "time", value_of_time(time_now_ms()), "level",
                         is_error     ? "error"
                         : is_warning ? "warning"
                                      : "info",
                         "message", value_of_text(message + (is_warning ? strlen(WARNING) : 0))));
}

void json_log_begin(struct outlet *outlet) {
    queue = outlet;
    say_instead_to(log_message);
}

void json_log_event(const json_t *event) {
    if (queue && outlet_is_full(queue)) return;
    json_t *type = json_object_get(event, "type");
    write_line(json_pack("{sO ss sO sO sO}", "time", json_object_get(event, "time"), "level", "info",
                         "message", type, "event", type, "data", json_object_get(event, "data")));
}
