/* Decides who the host is: whoever knows the secret. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <stdbool.h>

/* Reads the secret that was baked into the image, if there is one and someone else started the VM. */
int secret_load(struct error *err);

/* With none baked in, the first that is offered becomes the secret. Whoever stole that turn from kiln would
 * get an empty VM, as kiln, being refused, sends nothing and ends it. */
bool secret_matches(struct bytes offered);
