/* Hosts and ports as people write them. */
#pragma once

#include <netdb.h>
#include <stdbool.h>

struct address {
    char host[256]; /* without brackets */
    char port[6];   /* empty if none was given */
};

/* Reads HOST or [V6], and then perhaps :PORT. */
bool address_parse(struct address *address, const char *text, size_t len);
/* In numbers. An IPv4 address that came by way of an IPv6 socket is given as IPv4. */
struct address address_of_socket(const struct sockaddr_storage *socket);
