#include "host/http/listener.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define BACKLOG 65535 /* the kernel lowers it to net.core.somaxconn */

static const char *remedy_for(int code) {
    switch (code) {
    case EADDRINUSE:
        return "stop the program that has that port (`ss -ltnp` names it), or choose another port";
    case EACCES: return "choose a port above 1023";
    default: return "choose an address that this machine has, such as 127.0.0.1";
    }
}

static int listen_at(const struct addrinfo *place) {
    const int on = 1;
    AUTO_CLOSE int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* The connections of a server that was killed would otherwise hold the port for a minute. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0) return -1;
    return bind(fd, place->ai_addr, place->ai_addrlen) < 0 || listen(fd, BACKLOG) < 0 ? -1 : take_fd(&fd);
}

/* Every client tries IPv4 for a name such as localhost, and not every one IPv6. */
static const struct addrinfo *choose(const struct addrinfo *places) {
    for (const struct addrinfo *place = places; place; place = place->ai_next)
        if (place->ai_family == AF_INET) return place;
    return places;
}

/* A name is kept as it was given, since a certificate may be for that alone. */
static void describe(struct listener *listener, const struct address *given) {
    struct sockaddr_storage socket = {0};
    getsockname(listener->fd, (struct sockaddr *)&socket, &(socklen_t){sizeof socket});
    struct address bound = address_of_socket(&socket);
    listener->is_on_loopback = text_starts_with(bound.host, "127.") || strcmp(bound.host, "::1") == 0;

    const char *host = given->host;
    if (strcmp(bound.host, "0.0.0.0") == 0) host = "127.0.0.1";
    if (strcmp(bound.host, "::") == 0) host = "::1";
    listener->nearby = bound;
    text_format(listener->nearby.host, sizeof listener->nearby.host, "%s", host);
}

static void release_places(struct addrinfo **places) {
    if (*places) freeaddrinfo(*places);
}

int listener_open(struct listener *listener, const char *text, struct error *err) {
    struct address address;
    if (!address_parse(&address, text, strlen(text)) || !*address.port) {
        error_set(err, EINVAL, "cannot listen on '%s': it is not a host and a port", text);
        return error_remedy(err, "write it like 127.0.0.1:5456 or [::1]:5456");
    }
    AUTO(release_places) struct addrinfo *places = NULL;
    int result =
        getaddrinfo(address.host, address.port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &places);
    if (result != 0 || !places) {
        error_set(err, EADDRNOTAVAIL, "cannot listen on %s: %s", text, gai_strerror(result));
        return error_remedy(err, "%s", remedy_for(err->code));
    }
    listener->fd = listen_at(choose(places));
    if (listener->fd < 0) {
        error_errno(err, "cannot listen on %s", text);
        return error_remedy(err, "%s", remedy_for(err->code));
    }
    describe(listener, &address);
    return 0;
}
