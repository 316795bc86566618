#include "tests/support/loopback.h"

#include "guest/network/dns.h"
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

atomic_uint loopback_question_count;

struct duty {
    int fd;
    void (*talk)(int fd);
    void (*run)(struct duty duty);
};

static void *carry_out(void *data) {
    struct duty duty = *(struct duty *)data;
    free(data);
    duty.run(duty);
    return NULL;
}

static void in_background(struct duty duty) {
    pthread_t thread;
    struct duty *copy = malloc(sizeof duty);
    if (!copy || pthread_create(&thread, NULL, carry_out, memcpy(copy, &duty, sizeof duty))) abort();
    pthread_detach(thread);
}

static int open_socket(int type, uint16_t *port) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        abort();
    *port = ntohs(address.sin_port);
    return fd;
}

static void converse(struct duty duty) {
    duty.talk(duty.fd);
    close(duty.fd);
}

static void accept_all(struct duty duty) {
    for (int fd; (fd = accept4(duty.fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
        in_background((struct duty){fd, duty.talk, converse});
}

uint16_t loopback_serve(void (*talk)(int fd)) {
    uint16_t port;
    in_background((struct duty){open_socket(SOCK_STREAM, &port), talk, accept_all});
    return port;
}

static void answer_all(struct duty duty) {
    for (;;) {
        struct question question = {0};
        struct sockaddr asker;
        ssize_t len =
            recvfrom(duty.fd, question.packet, sizeof question.packet, 0, &asker, &(socklen_t){sizeof asker});
        if (len < 0 || dns_read(&question, (size_t)len) != DNS_FOUND) continue;
        loopback_question_count++;
        bool exists = strcmp(OR_DEFAULT(strrchr(question.name, '.'), ""), ".test") == 0;
        struct bytes answer = dns_answer(&question, exists ? DNS_FOUND : DNS_NO_SUCH_NAME,
                                         exists && question.wants_ip4 ? INADDR_LOOPBACK : 0);
        sendto(duty.fd, answer.data, answer.len, 0, &asker, sizeof asker);
    }
}

const char *loopback_resolver(void) {
    static char address[32];
    uint16_t port;
    if (address[0]) return address;
    in_background((struct duty){open_socket(SOCK_DGRAM, &port), NULL, answer_all});
    snprintf(address, sizeof address, "127.0.0.1:%u", port);
    return address;
}
