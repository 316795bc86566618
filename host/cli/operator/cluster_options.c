#include "host/cli/operator/server_options.h"
#include "host/cli/settings.h"

static const struct option_spec specs[] = {{0}};

const struct option_group server_cluster = {"Several hosts", specs};
