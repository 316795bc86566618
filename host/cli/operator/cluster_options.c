#include "host/api/cluster/peer_address.h"
#include "host/cli/operator/server_options.h"
#include "host/cli/settings.h"

#define NODE(member) operating.api.node.member
#define LEAST_LEASE_MS 3000 /* etcd grants none much shorter */

static const struct option_spec specs[] = {
    {"etcd", "URL[,URL...]", "be a node of the cluster that is kept there", TEXT(NODE(etcd.urls))},
    {"etcd-ca", "FILE", "also trust these authorities for etcd", PATH(NODE(etcd.authority))},
    {"etcd-certificate", "FILE", "show etcd this PEM certificate", PATH(NODE(etcd.certificate))},
    {"etcd-key", "FILE", "and prove it with this private key", PATH(NODE(etcd.key))},
    {"node-name", "NAME", "this node's (default: the host's name)", TEXT(NODE(name))},
    {"peer-address", "ADDR[:PORT]",
     "where other nodes reach it (default: on the way to etcd, port " DEFAULT_PEER_PORT ")",
     TEXT(NODE(address))},
    {"lease", "TIME", BY_DEFAULT("how long a silent node counts as alive", "10s"),
     NUMBER(NODE(lease_ms), quantity_ms, LEAST_LEASE_MS)},
    {0},
};

const struct option_group server_cluster = {"Several hosts", specs};
