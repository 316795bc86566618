#include "tests/bench/peer.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "tests/bench/floor.h"
#include "tests/bench/port.h"
#include <stdarg.h>
#include <string.h>

#define PEER_PORT 1791
#define FOLDER GUEST_FOLDER "/peer"

/* Through the loader, as LD_LIBRARY_PATH would slow the agent's children down. */
int peer_open(struct box *box) {
    char command[256];
    snprintf(command, sizeof command,
             FOLDER "/ld-linux-x86-64.so.2 --library-path " FOLDER " " FOLDER
                    "/qemu-ga --method vsock-listen --path 3:%d --statedir " FOLDER,
             PEER_PORT);
    box_put(box, built("peer"), FOLDER);
    box_serve(box, command);
    return port_open(box_socket(box), PEER_PORT);
}

/* Returns the answer, which lasts until the next call. */
PRINTF_LIKE(3) static const char *ask(int fd, const char *command, const char *arguments_format, ...) {
    static struct buffer answer;
    AUTO_FREE char *arguments = NULL, *request = NULL;
    va_list args;
    va_start(args, arguments_format);
    int len = vasprintf(&arguments, arguments_format, args);
    va_end(args);
    if (len < 0 ||
        (len = asprintf(&request, "{\"execute\":\"%s\",\"arguments\":{%s}}\n", command, arguments)) < 0)
        die("out of memory");
    port_write(fd, request, (size_t)len);

    buffer_consume(&answer, answer.len);
    do {
        if (buffer_read(&answer, fd, MIB) <= 0) die("qemu-ga closed its connection");
    } while (answer.memory[answer.len - 1] != '\n');
    answer.memory[answer.len - 1] = '\0';
    const char *text = (const char *)answer.memory;
    if (strncmp(text, "{\"return\"", strlen("{\"return\"")) != 0) die("qemu-ga: %s: %.200s", command, text);
    return text;
}

static long number_after(const char *answer, const char *key) {
    const char *at = strstr(answer, key);
    if (!at) die("qemu-ga's answer has no %s", key);
    return strtol(at + strlen(key), NULL, 10);
}

/* Output is captured, as it is by kiln. */
void peer_spawn(int fd) {
    long pid =
        number_after(ask(fd, "guest-exec", "\"path\":\"" TRUE_PATH "\",\"capture-output\":true"), "\"pid\":");
    const char *answer;
    do answer = ask(fd, "guest-exec-status", "\"pid\":%ld", pid);
    while (!strstr(answer, "\"exited\": true"));
    if (number_after(answer, "\"exitcode\":") != 0) die("qemu-ga's `true` failed");
}

static long open_file(int fd, const char *path, const char *mode) {
    return number_after(ask(fd, "guest-file-open", "\"path\":\"%s\",\"mode\":\"%s\"", path, mode),
                        "\"return\":");
}

static size_t count_in(const char *answer) {
    long count = number_after(answer, "\"count\":");
    if (count <= 0) die("qemu-ga moved no bytes");
    return (size_t)count;
}

void peer_download(int fd, const char *path, size_t len, size_t chunk_bytes) {
    long handle = open_file(fd, path, "r");
    for (size_t done = 0; done < len;)
        done += count_in(
            ask(fd, "guest-file-read", "\"handle\":%ld,\"count\":%zu", handle, MIN(chunk_bytes, len - done)));
    ask(fd, "guest-file-close", "\"handle\":%ld", handle);
}

void peer_upload(int fd, const char *path, size_t len, size_t chunk_bytes) {
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    static char text[4 * MIB];
    if (!text[0])
        for (size_t i = 0; i < sizeof text; i++) text[i] = alphabet[random() % 64];

    long handle = open_file(fd, path, "w");
    for (size_t done = 0; done < len;) {
        int text_len = (int)MIN(howmany(MIN(chunk_bytes, len - done), 3) * 4, sizeof text);
        done += count_in(
            ask(fd, "guest-file-write", "\"handle\":%ld,\"buf-b64\":\"%.*s\"", handle, text_len, text));
    }
    ask(fd, "guest-file-close", "\"handle\":%ld", handle);
}
