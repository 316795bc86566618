/* The floor's server, which runs in the guest: no framing, checksum, cgroup, pipe or change of user. */
#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include "tests/bench/floor.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <linux/vm_sockets.h> /* needs sys/socket.h */

static char chunk[FLOOR_MAX_CHUNK_BYTES];

static bool spawn(void) {
    pid_t pid;
    int status;
    return posix_spawn(&pid, TRUE_PATH, NULL, NULL, (char *[]){TRUE_PATH, NULL}, (char *[]){NULL}) == 0 &&
           waitpid(pid, &status, 0) == pid && status == 0;
}

/* An end that is -1 costs nothing. */
static bool stream(int from, int to, const struct floor_request *request) {
    for (size_t left = request->len; left > 0;) {
        ssize_t len = (ssize_t)MIN(left, request->chunk_bytes);
        if (from >= 0) len = read(from, chunk, (size_t)len);
        if (len <= 0 || (to >= 0 && write(to, chunk, (size_t)len) != len)) return false;
        left -= (size_t)len;
    }
    return true;
}

static bool fetch(const struct floor_request *request) {
    char line[128], *rest;
    AUTO_FCLOSE FILE *file = fopen(request->path, "re");
    if (!file || !fgets(line, sizeof line, file)) return false;
    struct sockaddr_in server = {AF_INET, htons((uint16_t)strtoul(line, &rest, 10)), {0}, {0}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return inet_aton(rest + 1, &server.sin_addr) &&
           connect(fd, (struct sockaddr *)&server, sizeof server) == 0 && stream(fd, -1, request);
}

static bool perform(int fd, const struct floor_request *request) {
    if (request->task == FLOOR_SPAWN) return spawn();
    if (request->task == FLOOR_FETCH) return fetch(request);
    bool sends = request->task == FLOOR_SEND;
    AUTO_CLOSE int file =
        request->path[0] ? open(request->path, sends ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC, 0666) : -1;
    if (request->path[0] && file < 0) return false;
    return sends ? stream(file, fd, request) : stream(fd, file, request);
}

int main(void) {
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = FLOOR_PORT};
    int listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, 1) < 0) return 1;
    for (;;) {
        AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        struct floor_request request;
        while (recv(fd, &request, sizeof request, MSG_WAITALL) == sizeof request) {
            bool has_succeeded = perform(fd, &request);
            if (send(fd, &has_succeeded, 1, MSG_NOSIGNAL) < 0 || !has_succeeded) break;
        }
    }
}
