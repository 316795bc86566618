/* Builds an E2B template, from the steps that its SDK sends. */
#include "host/build/makers.h"

int make_from_template(struct stage *stage, struct error *err) {
    (void)stage;
    return error_set(err, ENOTSUP, "kiln-build does not build E2B's templates");
}
