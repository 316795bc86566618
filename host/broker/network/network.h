/* A sandbox's network, as the rest of the broker sees it. */
#pragma once

#include "protocol/message.h"
#include <kiln.h>

/* Stands between the guest and some servers. */
struct interceptor {
    bool (*covers)(kiln_sandbox *sandbox, const char *name, uint16_t port);
    /* Takes the server's socket, and returns the non-blocking one to use in its place. */
    int (*take)(kiln_sandbox *sandbox, const char *name, uint16_t port, int server_fd, struct error *err);
};

/* Borrows it, or with NULL removes it. Closes the connections that were intercepted, or would be now. */
int network_intercept(kiln_sandbox *sandbox, const struct interceptor *interceptor, struct error *err);

int network_on_greeting(kiln_sandbox *sandbox, const struct hello *hello, struct error *err);
/* Takes a lookup or a connect. Fails if the guest has broken the protocol. */
int network_receive(kiln_sandbox *sandbox, const struct message *message, struct error *err);
/* Does all that is due, the caller's callbacks included. */
void network_serve(kiln_sandbox *sandbox);
/* Not every VMM closes its own end of the connections that a save resets. */
void network_on_save(kiln_sandbox *sandbox);
void network_free(kiln_sandbox *sandbox);
