#include "host/cli/home.h"

#include "host/cli/library.h"
#include <stdio.h>
#include <uv.h>

/* Only a broker knows the rules for it. This one has a loop of its own, so that closing it runs nothing else.
 */
int home_find(char home[static PATH_MAX], struct error *err) {
    uv_loop_t loop;
    errno = -uv_loop_init(&loop);
    if (errno) return error_errno(err, "make an event loop");

    kiln_broker *broker;
    kiln_error cause;
    int status = kiln_broker_open(&loop, NULL, &broker, &cause);
    if (status == 0) {
        snprintf(home, PATH_MAX, "%s", kiln_broker_home(broker));
        kiln_broker_close(broker);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return status < 0 ? library_error(err, &cause) : 0;
}
