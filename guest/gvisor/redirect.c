/* The catcher for gVisor. No packet can be held back there, so a connection is accepted first, and reset if
 * the host refuses it. */
#include "guest/gvisor/gvisor.h"
#include "guest/loop.h"
#include "guest/network/capture.h"
#include "guest/network/resolver.h"
#include "guest/network/routes.h"
#include "protocol/base/cleanup.h"
#include <netinet/in.h>

#define PORT 1             /* which no program wants */
#define SO_ORIGINAL_DST 80 /* its header clashes with the C library's */

struct attempt {
    struct list node;
    struct sockaddr_in wanted;
    uint64_t stream;
    int fd;
};

static struct list attempts = {&attempts, &attempts};
static size_t count;
static struct task acceptor;
static struct watch listener;

static void reset(int fd) {
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(fd);
}

/* Hands its socket over. */
static int drop(struct attempt *attempt) {
    int fd = attempt->fd;
    list_remove(&attempt->node);
    free(attempt);
    count--;
    return fd;
}

static void ask(struct attempt *attempt) {
    const struct sockaddr_in *wanted = &attempt->wanted;
    attempt->stream = capture_ask((struct bytes){(const uint8_t *)&wanted->sin_addr, sizeof wanted->sin_addr},
                                  ntohs(wanted->sin_port));
    if (!attempt->stream) reset(drop(attempt));
}

static void take(int fd) {
    struct sockaddr_in wanted;
    bool was_redirected = getsockopt(fd, SOL_IP, SO_ORIGINAL_DST, &wanted, &(socklen_t){sizeof wanted}) == 0;
    struct attempt *attempt = was_redirected && count < MAX_TUNNELS ? malloc(sizeof *attempt) : NULL;
    if (!attempt) {
        reset(fd);
        return;
    }
    *attempt = (struct attempt){.wanted = wanted, .fd = fd};
    list_append(&attempts, &attempt->node);
    count++;
    ask(attempt);
}

static void accept_all(struct task *task) {
    (void)task;
    for (int fd; (fd = accept4(listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) take(fd);
}

static struct attempt *find(uint64_t stream) {
    LIST_EACH (struct attempt, attempt, &attempts, node)
        if (attempt->stream == stream) return attempt;
    return NULL;
}

static void on_refusal(uint64_t stream) {
    struct attempt *attempt = find(stream);
    if (attempt) reset(drop(attempt));
}

static void on_tunnel(uint64_t stream, struct tunnel_end host) {
    struct attempt *attempt = find(stream);
    if (attempt)
        tunnel_open_outbound(host, drop(attempt));
    else
        tunnel_decline(host.fd, ECONNABORTED);
}

static void ask_again(void) {
    LIST_EACH (struct attempt, attempt, &attempts, node) ask(attempt);
}

static int open_all(struct error *err) {
    struct sockaddr_in own = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    acceptor.run = accept_all;
    if (bind(fd, (struct sockaddr *)&own, sizeof own) < 0 || listen(fd, MAX_TUNNELS) < 0 ||
        watch_open(&listener, take_fd(&fd), EPOLLIN, &acceptor) < 0)
        return error_errno(err, "listen for outbound connections");
    return routes_make_all_local(err) < 0 || nat_redirect(PORT, err) < 0 || resolver_open(err) < 0 ? -1 : 0;
}

const struct catcher redirecting_catcher = {open_all, on_refusal, on_tunnel, ask_again};
