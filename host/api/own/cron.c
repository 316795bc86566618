#include "host/api/router.h"

const struct route own_cron_routes[] = {
    {0},
};
