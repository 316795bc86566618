/* What a host and a guest agree on before there is a link. */
#pragma once

/* The serial numbers by which a guest finds the disks that kiln attached. */
#define IMAGE_SERIAL "kiln-image"
#define WRITABLE_SERIAL "kiln-disk"

/* On the kernel's command line: kiln itself started this VM. */
#define STARTED_BY_KILN "kiln.owned"

/* Also there: it has a network card. */
#define ON_A_BRIDGE "kiln.bridged"

/* What `kiln image bake` leaves in an image. */
#define BAKED_SUPERVISOR "/sbin/kiln-init"
#define BAKED_SERVICE "/etc/systemd/system/multi-user.target.wants/kiln-init.service"
#define BAKED_SECRET "/etc/kiln/secret"
