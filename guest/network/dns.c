#include "guest/network/dns.h"

#include <arpa/nameser.h>
#include <ctype.h>
#include <netinet/in.h>
#include <string.h>

#define TTL_S 30

int dns_read(struct question *question, size_t packet_len) {
    const uint8_t *packet = question->packet;
    HEADER header;
    if (packet_len < sizeof header) return -1;
    memcpy(&header, packet, sizeof header);
    if (header.qr) return -1;
    question->len = sizeof header;
    if (header.opcode != ns_o_query || ntohs(header.qdcount) != 1) return DNS_MALFORMED;

    bool is_host_name = true;
    size_t at = sizeof header, len = 0;
    for (size_t label_len; at < packet_len && (label_len = packet[at]); at += 1 + label_len) {
        if (label_len > NS_MAXLABEL || at + label_len >= packet_len ||
            len + (len > 0) + label_len > HOST_NAME_MAX_LEN)
            return DNS_MALFORMED;
        if (len) question->name[len++] = '.';
        for (const uint8_t *byte = packet + at + 1; byte <= packet + at + label_len; byte++) {
            is_host_name &= isalnum(*byte) || *byte == '-' || *byte == '_';
            question->name[len++] = (char)tolower(*byte);
        }
    }
    question->name[len] = '\0';
    if (at + 1 + NS_QFIXEDSZ > packet_len) return DNS_MALFORMED;
    question->wants_ip4 = memcmp(packet + at + 1, (uint8_t[]){0, ns_t_a, 0, ns_c_in}, NS_QFIXEDSZ) == 0;
    question->len = at + 1 + NS_QFIXEDSZ;
    return is_host_name && len ? DNS_FOUND : DNS_NO_SUCH_NAME;
}

struct bytes dns_answer(struct question *question, enum dns_code code, uint32_t ip4) {
    HEADER asked;
    memcpy(&asked, question->packet, sizeof asked);
    HEADER header = {.id = asked.id,
                     .qr = 1,
                     .opcode = asked.opcode,
                     .rd = asked.rd,
                     .ra = 1,
                     .rcode = code,
                     .qdcount = htons(question->len > sizeof header),
                     .ancount = htons(ip4 != 0)};
    memcpy(question->packet, &header, sizeof header);
    if (!ip4) return (struct bytes){question->packet, question->len};

    /* Its name points back at the question's. */
    const uint16_t record[] = {htons(NS_CMPRSFLGS << 8 | sizeof header),
                               htons(ns_t_a),
                               htons(ns_c_in),
                               0,
                               htons(TTL_S),
                               htons(NS_INADDRSZ),
                               htons(ip4 >> 16),
                               htons((uint16_t)ip4)};
    memcpy(question->packet + question->len, record, sizeof record);
    return (struct bytes){question->packet, question->len + sizeof record};
}
