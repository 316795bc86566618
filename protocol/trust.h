/* What host and guest agree on about the sandbox's certificate authority. */
#pragma once

/* Begins the line before its certificate. Eight hex digits follow: OpenSSL's hash of its subject. */
#define TRUST_MARK "# kiln sandbox authority "
#define TRUST_HASH_DIGITS 8

/* In the guest: all that it trusts, and this authority alone. */
#define TRUST_FOLDER "/etc/ssl/certs/"
#define TRUST_BUNDLE TRUST_FOLDER "ca-certificates.crt"
#define TRUST_CERTIFICATE TRUST_FOLDER "kiln-sandbox.pem"

/* For the programs that bring their own list of authorities. */
#define TRUST_SETTINGS                                                 \
    "SSL_CERT_FILE=" TRUST_BUNDLE, "REQUESTS_CA_BUNDLE=" TRUST_BUNDLE, \
        "NODE_EXTRA_CA_CERTS=" TRUST_CERTIFICATE
