/* The keeper's socket, where its owner's other processes ask whether the VM has a broker, and become that. */
#pragma once

#include "host/keeper/control.h"

/* Answers one visitor, and returns whether that is the broker now. */
bool door_answer(void);
