/* A create that goes to another node has a ticket. If its line is cut, that node may never notice, and keep a
 * sandbox that nobody knows of; so it is told to end that once it can be reached. */
#pragma once

#include "host/api/cluster/node.h"

void ticket_call_off(struct node *node, const char *peer, const char *ticket);
void tickets_review(struct node *node);
