#include "tests/bench/floor.h"

#include "tests/bench/bench.h"
#include "tests/bench/port.h"

void floor_install(struct box *box) {
    box_put(box, built("floor-server"), GUEST_FOLDER "/floor-server");
    box_serve(box, GUEST_FOLDER "/floor-server");
}

void floor_stream(int fd, const struct floor_request *request, uint8_t *bytes) {
    port_write(fd, request, sizeof *request);
    if (request->task == FLOOR_SEND) port_read(fd, bytes, request->len);
    if (request->task == FLOOR_RECEIVE) port_write(fd, bytes, request->len);
    bool has_succeeded;
    port_read(fd, &has_succeeded, 1);
    if (!has_succeeded) die("the floor's server failed at its task");
}

void floor_spawn(int fd) {
    floor_stream(fd, &(struct floor_request){.task = FLOOR_SPAWN}, NULL);
}
