/* An image as one file: a tar archive, compressed with zstd, of EXPORT_FILE, image.json and root.img. */
#pragma once

#include "host/build/bundle.h"
#include "host/build/stage.h"

#define EXPORT_FILE "kiln-export.json"

/* The task's image, to its path. */
int export_write(struct build *build, struct error *err);
int stage_from_export(struct stage *stage, const struct bundle *bundle, struct error *err);
