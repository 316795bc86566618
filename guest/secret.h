/* Decides who the host is: whoever knows the secret. */
#pragma once

#include "protocol/message.h"

/* Reads the secret that was baked into the image, if there is one and someone else started the VM. */
int secret_load(struct error *err);

/* With none baked in, the first that is offered becomes the secret. Whoever stole that turn from kiln would
 * get an empty VM, as kiln, being refused, sends nothing and ends it. A host that is admitted may change the
 * secret. */
bool secret_admits(const struct hello *hello);
/* Only tells whether it is the present one. */
bool secret_matches(struct bytes offered);
