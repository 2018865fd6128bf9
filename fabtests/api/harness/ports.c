#include "ports.h"

#include "test.h"

#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

static size_t add_ports(struct ibv_device *device, struct port *ports, size_t count)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_device_attr attr;

	check(context);
	must(ibv_query_device(context, &attr));
	for (int number = 1; number <= attr.phys_port_cnt && count < MAX_PORTS; number++) {
		struct ibv_port_attr port;

		must(ibv_query_port(context, number, &port));
		if (port.state != IBV_PORT_ACTIVE)
			continue;
		snprintf(ports[count].device, sizeof(ports->device), "%s", device->name);
		ports[count++].number = number;
	}
	must(ibv_close_device(context));
	return count;
}

size_t active_ports(struct port ports[MAX_PORTS])
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	size_t count = 0;

	check(devices);
	for (struct ibv_device **device = devices; *device; device++)
		count = add_ports(*device, ports, count);
	ibv_free_device_list(devices);
	return count;
}

size_t count_entries(const struct fi_info *list)
{
	size_t count = 0;

	for (; list; list = list->next)
		count++;
	return count;
}

const struct fi_info *entry_for(const struct fi_info *list, const struct port *port)
{
	for (; list; list = list->next)
		if (list->nic && !strcmp(list->nic->device_attr->name, port->device))
			break;
	return list;
}
