/* What a broker and its notary say to each other, as frames.
 *
 * The terms come on a stream of their own, and new ones take a new notary. The rest are packets: the notary's
 * one answer, and connections, each with the guest's descriptor and then the server's. */
#pragma once

#include "protocol/frame.h"

#define NOTARY_FD 3
#define NOTARY_TERMS_FD 4
#define NOTARY_PACKET_BYTES (4 * KIB)

#define PLACEHOLDER_OPENING "${e2b.secrets."

enum { NOTE_UNKNOWN, NOTE_TERMS, NOTE_ANSWER, NOTE_CONNECTION, NOTE_COUNT };

/* Each three lists are the columns of one table. */
struct terms {
    const char *const *secret_names, *const *secret_values;
    const char *const *secret_hosts; /* each with a space after it */
    const char *const *header_hosts, *const *header_names, *const *header_values;
    const char *seed;
    struct bytes trusted; /* PEM */
};

struct notary_answer {
    const char *certificate; /* as the guest's operation "trust" takes it */
    const char *failure;
};

struct handover {
    const char *name;
    uint64_t port;
};

struct note {
    FRAME_HEAD;
    union {
        struct terms terms;
        struct notary_answer answer;
        struct handover connection;
    };
};

extern const struct vocabulary note_vocabulary;

struct placeholder {
    const char *start, *end;
    const char *name;
    size_t name_len;
};

/* Finds the first one in a text. */
bool placeholder_find(const char *text, struct placeholder *found);
/* The row of the secret that it stands for, or -1. */
int terms_find_secret(const struct terms *terms, const struct placeholder *placeholder);

bool is_secret_name(const char *text);
bool is_header_name(const char *text);
/* Whether a header says where a request goes or ends, and so is nobody's to change. */
bool is_framing_header(const char *name);
