/* Takes on what the host's greeting offers of the time, entropy and a host name. */
#pragma once

#include "protocol/message.h"

void identity_adopt(const struct hello *hello);
