/* The name of an image in a registry: [HOST[:PORT]/]PATH[:TAG][@DIGEST]. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

#define DEFAULT_REGISTRY "docker.io"

struct reference {
    char registry[272], repository[272];
    char version[136]; /* its digest, else its tag */
    bool has_digest;
};

int reference_parse(struct reference *reference, const char *text, struct error *err);
bool reference_is_on_loopback(const struct reference *reference);
