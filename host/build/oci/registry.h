/* Pulls an image from an OCI registry. What a tag stood for is cached, until the task says `pull`. */
#pragma once

#include "host/build/stage.h"

int stage_from_registry(struct stage *stage, const char *name, struct error *err);
