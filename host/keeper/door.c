#include "host/keeper/door.h"

#include "host/keeper/held.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include <sys/socket.h>

#define PATIENCE_S 10 /* a visitor speaks as soon as it has connected */

/* Of the latest build that has had a hand in what is held. */
static uint64_t version = CONTROL_VERSION;

/* The folder's mode keeps others out already. */
static bool is_owner(int fd) {
    struct ucred peer;
    socklen_t len = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 && peer.uid == geteuid();
}

bool door_answer(void) {
    AUTO_CLOSE int fd = accept4(vigil.machine->door_fd, NULL, NULL, SOCK_CLOEXEC);
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct control request;
    if (fd < 0 || !is_owner(fd) || control_await(fd, PATIENCE_S, &in, &reader, &request) < 0 ||
        request.type != CONTROL_KNOCK)
        return false;

    struct answer answer = {version, !vigil_is_alone(), vigil_life_left_ms(), held_last_job_id()};
    control_send(fd, &(struct control){CONTROL_ANSWER, .answer = answer});
    if (answer.is_taken || !request.knock.adopts || request.knock.version < version) return false;
    version = request.knock.version;
    vigil_take_broker(take_fd(&fd), &in);
    return true;
}
