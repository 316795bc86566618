/* Makes the two TLS sessions of a connection: one that poses as the server, and one that verifies it. */
#pragma once

#include "host/notary/authority.h"
#include "host/notary/binding.h"
#include "host/notary/terms.h"
#include <openssl/ssl.h>

struct sessions {
    SSL_CTX *towards_guest, *towards_server;
    struct authority authority;
    struct buffer unparsed; /* the system's certificates */
};

/* Does all that needs a file, so that the process can be confined afterwards. */
int sessions_open(struct sessions *sessions, struct error *err);
int sessions_take_terms(struct sessions *sessions, const struct terms *terms, struct error *err);

/* These borrow the descriptor and the place. NULL when out of memory. */
SSL *session_with_guest(struct sessions *sessions, int fd, const struct place *place);
SSL *session_with_server(struct sessions *sessions, int fd, const struct place *place);
