/* Images that lie in files: OCI layouts, and what `docker save` writes. Of several images in one, the task's
 * `target` names which. */
#pragma once

#include "host/build/bundle.h"
#include "host/build/stage.h"

#define LAYOUT_FILE "oci-layout"
#define DOCKER_SAVE_FILE "manifest.json"

int stage_from_layout(struct stage *stage, const struct bundle *bundle, struct error *err);
int stage_from_docker_save(struct stage *stage, const struct bundle *bundle, struct error *err);
