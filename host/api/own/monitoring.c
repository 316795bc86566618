#include "host/api/router.h"

const struct route own_monitoring_routes[] = {
    {0},
};
