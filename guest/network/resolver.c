#include "guest/network/resolver.h"

#include "guest/link.h"
#include "guest/loop.h"
#include "guest/network/dns.h"
#include "guest/network/names.h"
#include "guest/network/own.h"
#include "protocol/base/cleanup.h"
#include <netinet/in.h>

#define MAX_LOOKUPS 1024
#define QUESTIONS_A_TURN 32
#define SOCKET_BYTES (2 * MIB)

struct lookup {
    struct list node;
    uint64_t stream;
    struct sockaddr_in asker;
    /* The address that was asked, which is any at all, and from which the answer must come. */
    _Alignas(struct cmsghdr) uint8_t asked[CMSG_SPACE(sizeof(struct in_pktinfo))];
    struct question question;
};

static struct task task;
static struct watch server;
static struct list lookups = {&lookups, &lookups};
static size_t count;

static struct msghdr envelope_of(struct lookup *lookup, struct iovec *packet) {
    return (struct msghdr){&lookup->asker, sizeof lookup->asker, packet, 1,
                           lookup->asked,  sizeof lookup->asked, 0};
}

static void answer(struct lookup *lookup, enum dns_code code) {
    struct question *question = &lookup->question;
    uint32_t ip4 = code == DNS_FOUND && question->wants_ip4 ? names_address_of(question->name) : 0;
    struct bytes packet = dns_answer(question, code, ip4);
    struct iovec part = {(void *)packet.data, packet.len};
    struct msghdr envelope = envelope_of(lookup, &part);
    struct in_pktinfo *asked = (struct in_pktinfo *)CMSG_DATA((struct cmsghdr *)lookup->asked);
    *asked = (struct in_pktinfo){.ipi_spec_dst = asked->ipi_addr};
    sendmsg(server.fd, &envelope, 0);
}

static void finish(struct lookup *lookup, enum dns_code code) {
    answer(lookup, code);
    list_remove(&lookup->node);
    free(lookup);
    count--;
}

static void ask(struct lookup *lookup) {
    lookup->stream = link_ask(&(struct message){MSG_LOOKUP, .destination.name = lookup->question.name});
    if (!lookup->stream) finish(lookup, DNS_FAILED);
}

/* Names have no other record than their made-up IPv4 address, so the host hears only of that question. */
static void take(struct lookup *received, size_t len) {
    int code = dns_read(&received->question, len);
    if (code < 0) return;
    bool is_for_host = code == DNS_FOUND && received->question.wants_ip4;
    struct lookup *lookup = is_for_host && count < MAX_LOOKUPS ? malloc(sizeof *lookup) : NULL;
    if (!lookup) {
        answer(received, is_for_host ? DNS_FAILED : (enum dns_code)code);
        return;
    }
    *lookup = *received;
    list_append(&lookups, &lookup->node);
    count++;
    ask(lookup);
}

static void read_questions(struct task *self) {
    for (int i = 0; i < QUESTIONS_A_TURN; i++) {
        struct lookup received = {0};
        struct iovec part = {received.question.packet, sizeof received.question.packet};
        struct msghdr envelope = envelope_of(&received, &part);
        ssize_t len = recvmsg(server.fd, &envelope, 0);
        if (len < 0) return;
        take(&received, (size_t)len);
    }
    task_schedule(self);
}

void resolver_on_verdict(uint64_t stream, uint64_t error) {
    LIST_EACH (struct lookup, lookup, &lookups, node) {
        if (lookup->stream != stream) continue;
        finish(lookup, !error                               ? DNS_FOUND
                       : error == ENOENT || error == EACCES ? DNS_NO_SUCH_NAME
                                                            : DNS_FAILED);
        return;
    }
}

void resolver_ask_again(void) {
    LIST_EACH (struct lookup, lookup, &lookups, node) ask(lookup);
}

int resolver_open(struct error *err) {
    static const struct {
        int level, name, value;
    } options[] = {{SOL_SOCKET, SO_REUSEADDR, 1},
                   {SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BYTES},
                   {SOL_IP, IP_TRANSPARENT, 1},
                   {SOL_IP, IP_PKTINFO, 1}};
    struct sockaddr_in own = {AF_INET, htons(DNS_PORT), {htonl(OWN_IP4)}, {0}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
    task.run = read_questions;
    if (bind(fd, (struct sockaddr *)&own, sizeof own) < 0 ||
        watch_open(&server, take_fd(&fd), EPOLLIN, &task) < 0)
        return error_errno(err, "listen for DNS");
    return server.fd;
}
