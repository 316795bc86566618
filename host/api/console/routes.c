#include "host/api/router.h"

const struct route console_routes[] = {
    {0},
};
