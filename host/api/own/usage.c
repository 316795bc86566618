#include "host/api/router.h"

const struct route own_usage_routes[] = {
    {0},
};
