/* What the server and `kiln port` agree on. */
#pragma once

#define PORT_PROTOCOL "kiln-tcp" /* in an Upgrade header: plain bytes to and from a port in the guest */
