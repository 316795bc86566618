/* Opens and closes the program's broker. */
#include "host/cli/library.h"

#include "protocol/base/cleanup.h"
#include <uv.h>

int library_error(struct error *err, const kiln_error *cause) {
    error_format(err, cause->code, "%s", cause->message);
    return error_remedy(err, "%s", cause->remedy);
}

int library_open(kiln_broker **broker, struct error *err) {
    return library_open_with(NULL, broker, err);
}

int library_open_with(const struct kiln_broker_options *options, kiln_broker **broker, struct error *err) {
    uv_loop_t *loop = uv_default_loop();
    if (!loop) return error_errno(err, "make an event loop");
    kiln_error cause;
    return kiln_broker_open(loop, options, broker, &cause) < 0 ? library_error(err, &cause) : 0;
}

void library_close(kiln_broker **broker) {
    if (!*broker) return;
    kiln_broker_close(TAKE(*broker));
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
