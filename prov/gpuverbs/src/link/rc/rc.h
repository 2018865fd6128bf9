/* The RC link's face: the node's RDMA ports, and links over them. */
#pragma once

#include "link/link.h"

struct gv_port_info {
	char name[80];	 /* "mlx5_0:1" */
	char device[64]; /* "mlx5_0" */
	char driver[32];
	char firmware[64];
	char address[48];    /* the chosen GID */
	char pci[16];	     /* "0000:3b:00.0", or empty */
	const char *network; /* "InfiniBand" or "Ethernet" */
	uint32_t vendor_id, device_id, device_version;
	size_t mtu;
	uint64_t bits_per_second;
};

/* The active ports that the settings allow and a link can drive. The caller frees `*ports`. */
int gv_ports_list(struct gv_port_info **ports, size_t *count);

/* An open port with its protection domain. A domain owns it, and closes it after its links. */
struct gv_port;

int gv_port_open(const char *name, struct gv_port **port);
void gv_port_close(struct gv_port *port);
struct gv_registrar *gv_port_registrar(struct gv_port *port);

/* Gives the registrar its copy(). -EOPNOTSUPP where the NIC cannot reach GPU memory. */
int gv_port_open_shuttle(struct gv_port *port);

/* Opens the mlx5 link where the device and the settings allow, else the verbs link. */
int gv_rc_open(struct gv_port *port, struct gv_regcache *cache, const struct gv_link_owner *owner,
	       struct gv_link **link);
