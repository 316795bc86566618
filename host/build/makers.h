/* The actions that make an image. Each fills an empty stage from the task. */
#pragma once

#include "host/build/stage.h"

typedef int maker(struct stage *stage, struct error *err);

maker make_from_dockerfile, make_from_template, make_from_import, make_from_snapshot;
