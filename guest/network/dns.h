/* Reads DNS questions and writes their answers, with no I/O. */
#pragma once

#include "protocol/message.h"

#define DNS_MAX_BYTES 512

enum dns_code { DNS_FOUND, DNS_MALFORMED, DNS_FAILED, DNS_NO_SUCH_NAME };

struct question {
    char name[HOST_NAME_MAX_LEN + 1]; /* in lower case, with no final dot */
    bool wants_ip4;
    size_t len;                    /* of the header and the question in `packet` */
    uint8_t packet[DNS_MAX_BYTES]; /* the caller fills this */
};

/* Returns -1 for what deserves no answer, and otherwise the code that it has earned so far. */
int dns_read(struct question *question, size_t packet_len);
/* Turns the packet into its answer, and returns that. An `ip4` of 0 leaves it without a record. */
struct bytes dns_answer(struct question *question, enum dns_code code, uint32_t ip4);
