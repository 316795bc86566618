/* Packs members as one squashfs layer, with removals in the form that overlayfs reads. */
#pragma once

#include "host/build/members.h"

struct layer_order {
    struct source source;
    bool has_whiteouts; /* names that begin with ".wh." stand for removals, as in an OCI layer */
};

/* A cache_filler, for a struct layer_order. */
int layer_pack(int fd, void *data, struct error *err);
