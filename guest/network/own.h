/* The addresses that a guest with no network card has for itself, and gives to names. */
#pragma once

#define OWN_IP4 \
    0xc6120001U /* 198.18.0.1; the rest of its /15, which is set aside for tests, stands for names */
#define OWN_IP4_TEXT "198.18.0.1"
#define NAMED_IP4_COUNT ((1U << 17) - 3)

#define OWN_IP6_HEAD 0xfd6b696cU /* no other address is taken to begin like this */
#define OWN_IP6 ((const struct in6_addr){{{0xfd, 0x6b, 0x69, 0x6c, 0x6e, [15] = 1}}})

#define DNS_PORT 53
