/* kiln-build: carries out one task. client/builder.h says how it is spoken to. */
#include "host/build/tell.h"

int main(void) {
    tell_end(NULL, &(struct error){ENOTSUP, "kiln-build has no such action", ""});
    return 1;
}
