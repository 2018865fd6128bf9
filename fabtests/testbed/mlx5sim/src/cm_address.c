/* Addresses, ports and routes. A port number is unique on the whole fabric. */
#include <string.h>
#include <unistd.h>

#include "cm.h"
#include "wire.h"

enum { FIRST_EPHEMERAL_PORT = 32768, EPHEMERAL_PORTS = 28000 };

int cm_device_of(const struct sockaddr_in *address)
{
	uint32_t device = ntohl(address->sin_addr.s_addr) - adapter_ip(0);

	return address->sin_family == AF_INET && device < adapter_count() ? (int)device : -1;
}

static bool claim_port(enum claim_space space, uint16_t port)
{
	FOR_EACH(struct cm_id, id, CM_ID)
	if (id->holds_port && id->port_space == space && ntohs(id->local.address.sin_port) == port)
		return false;
	return claim(space, port, wire_node());
}

static uint16_t claim_any_port(enum claim_space space)
{
	static unsigned turn;

	for (unsigned tries = 0; tries < EPHEMERAL_PORTS; tries++) {
		uint16_t port =
			FIRST_EPHEMERAL_PORT + (wire_node() * 27 + turn++) % EPHEMERAL_PORTS;
		if (claim_port(space, port))
			return port;
	}
	return 0;
}

int cm_bind(struct cm_id *id, struct sockaddr_in address)
{
	uint16_t port = ntohs(address.sin_port);

	if (id->state != IDLE || id->holds_port)
		return EINVAL;
	if (address.sin_family != AF_INET)
		return EAFNOSUPPORT;
	if (address.sin_addr.s_addr != INADDR_ANY && cm_device_of(&address) < 0)
		return ENODEV;
	if (port ? !claim_port(id->port_space, port) : !(port = claim_any_port(id->port_space)))
		return EADDRINUSE;
	id->local.address = address;
	id->local.address.sin_port = htons(port);
	id->holds_port = true;
	return 0;
}

int cm_resolve(struct cm_id *id, struct sockaddr_in source, struct sockaddr_in destination)
{
	if (id->state != IDLE)
		return EINVAL;
	if (!id->holds_port) {
		source.sin_family = source.sin_family ?: destination.sin_family;
		int error = cm_bind(id, source);
		if (error)
			return error;
	}
	if (destination.sin_addr.s_addr == INADDR_ANY)
		destination.sin_addr.s_addr = htonl(adapter_ip(0));
	if (cm_device_of(&destination) < 0) {
		cm_event_post(id, (struct rdma_ucm_event_resp){ .event = CM_ADDR_ERROR,
								.status = -EHOSTUNREACH });
		return 0;
	}
	if (id->local.address.sin_addr.s_addr == INADDR_ANY)
		id->local.address.sin_addr = destination.sin_addr;
	id->remote.address = destination;
	id->state = ADDRESS_KNOWN;
	cm_event_post(id, (struct rdma_ucm_event_resp){ .event = CM_ADDR_RESOLVED });
	return 0;
}

void cm_describe_route(const struct cm_id *id, struct rdma_ucm_query_route_resp *route)
{
	int local = cm_device_of(&id->local.address), remote = cm_device_of(&id->remote.address);
	struct ib_user_path_rec *path = &route->ib_route[0];

	memcpy(&route->src_addr, &id->local.address, sizeof(id->local.address));
	memcpy(&route->dst_addr, &id->remote.address, sizeof(id->remote.address));
	if (local < 0)
		return;
	route->node_guid = adapter_guid(local);
	route->port_num = 1;
	path->pkey = 0xffff;
	path->slid = htobe16(adapter_lid(local));
	memcpy(path->sgid, adapter_gid(local).raw, sizeof(path->sgid));
	if (remote < 0)
		return;
	route->num_paths = id->state >= ROUTE_KNOWN;
	path->dlid = htobe16(adapter_lid(remote));
	memcpy(path->dgid, adapter_gid(remote).raw, sizeof(path->dgid));
	path->mtu = IBV_MTU_4096;
	path->reversible = 1;
}
