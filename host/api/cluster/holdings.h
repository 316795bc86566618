/* The things that are on this node, under the names that the directory has them by. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct node;

#define SANDBOX "sandbox"     /* by id, with no owner */
#define VOLUME_ID "volume-id" /* likewise */
#define VOLUME "volume"
#define TEMPLATE "template" /* or a snapshot; by name or id */
#define SESSION "session"   /* of MCP */
#define SCHEDULE "schedule" /* one that is tied to its node */
#define HOME "home"         /* with no name: where an owner's new volumes and templates go */

struct thing {
    char key[256]; /* KIND/OWNER/NAME */
};

struct thing thing_of(const char *kind, const char *owner, const char *name);
/* Returns the name within it, if it is of that kind; or NULL. */
const char *thing_name_if(const struct thing *thing, const char *kind);

/* A new object of the directory's entries for all of them; or NULL. */
json_t *holdings_list(const struct node *node);
/* Whether it is here. Its rank is 0, unless another node may have one of its name: then the highest counts.
 */
bool holdings_have(struct node *node, const struct thing *thing, int64_t *rank);
/* The directory's entry for it, on whichever node; or NULL. It is lent until the loop next runs. */
const json_t *holdings_look_up(const struct node *node, const struct thing *thing);
