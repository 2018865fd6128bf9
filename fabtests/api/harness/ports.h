/* The machine's RDMA ports according to libibverbs, to compare with the provider's entries. */
#pragma once

#include <rdma/fabric.h>

enum { MAX_PORTS = 32 };

struct port {
	char device[64];
	int number;
};

size_t active_ports(struct port ports[MAX_PORTS]);

size_t count_entries(const struct fi_info *list);

/* NULL if no entry names the port's device. */
const struct fi_info *entry_for(const struct fi_info *list, const struct port *port);
