/* The serial numbers by which a guest finds the disks that its host attached. */
#pragma once

#define IMAGE_SERIAL "kiln-image"
#define WRITABLE_SERIAL "kiln-disk"
