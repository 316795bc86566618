#include "host/api/cluster/peer_address.h"

#include "host/http/address.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define REMEDY "give --peer-address as an address of this host's that the other nodes can reach"

/* Connecting a datagram socket sends nothing. */
static bool find_way_to(const char *urls, struct address *own) {
    const char *host = strstr(urls, "://") + strlen("://");
    struct address etcd;
    struct addrinfo *place;
    struct sockaddr_storage socket_address;
    if (!address_parse(&etcd, host, strcspn(host, "/, ")) ||
        getaddrinfo(etcd.host, "2379", &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &place) != 0)
        return false;
    AUTO_CLOSE int fd = socket(place->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_found =
        fd >= 0 && connect(fd, place->ai_addr, place->ai_addrlen) == 0 &&
        getsockname(fd, (struct sockaddr *)&socket_address, &(socklen_t){sizeof socket_address}) == 0;
    freeaddrinfo(place);
    if (is_found) *own = address_of_socket(&socket_address);
    return is_found;
}

int peer_address_choose(char chosen[static PEER_ADDRESS_BYTES], const struct node_options *options,
                        struct error *err) {
    const char *given = options->address;
    struct address own;
    if (!given && !find_way_to(options->etcd.urls, &own)) {
        error_format(err, ENETUNREACH, "this host has no way to etcd at %.200s", options->etcd.urls);
        return error_remedy(err, "check --etcd, or " REMEDY);
    }
    if (given && (!address_parse(&own, given, strlen(given)) || !own.host[strspn(own.host, "0.:")])) {
        error_format(err, EINVAL, "'%.100s' is not the address of one host", given);
        return error_remedy(err, REMEDY);
    }
    snprintf(chosen, PEER_ADDRESS_BYTES, strchr(own.host, ':') ? "[%s]:%s" : "%s:%s", own.host,
             given && own.port[0] ? own.port : DEFAULT_PEER_PORT);
    return 0;
}
