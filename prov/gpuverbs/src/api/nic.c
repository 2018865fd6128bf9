/* A port as a fid_nic. The core copies and frees it through its operations. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/info.h"

struct nic {
	struct fid_nic nic;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	struct gv_port_info port;
	char vendor_id[12], device_id[12], device_version[12];
};

static struct nic *nic_of(const struct fid *fid)
{
	return gv_container_of(fid, struct nic, nic.fid);
}

static int close_nic(struct fid *fid)
{
	free(nic_of(fid));
	return 0;
}

static int control_nic(struct fid *fid, int command, void *arg)
{
	struct fid_nic **copy = arg;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = gv_nic_open(&nic_of(fid)->port);
	return *copy ? 0 : -FI_ENOMEM;
}

/* Appends, as the core's own printers do. */
static int describe_nic(const struct fid *fid, char *text, size_t size)
{
	const struct nic *nic = nic_of(fid);
	const struct gv_port_info *port = &nic->port;
	size_t used = strnlen(text, size);

	snprintf(text + used, size - used,
		 "    nic:\n        name: %s\n        vendor_id: %s\n        device_id: %s\n"
		 "        driver: %s\n        firmware: %s\n        pci: %s\n        address: %s\n"
		 "        mtu: %zu\n        speed: %" PRIu64 "\n        network_type: %s\n",
		 port->device, nic->vendor_id, nic->device_id, port->driver, port->firmware,
		 port->pci, port->address, port->mtu, port->bits_per_second, port->network);
	return 0;
}

static struct fi_ops nic_ops = { .size = sizeof(struct fi_ops),
				 .close = close_nic,
				 .bind = GV_UNSUPPORTED,
				 .control = control_nic,
				 .ops_open = GV_UNSUPPORTED,
				 .tostr = describe_nic };

/* From "0000:3b:00.0". */
static struct fi_bus_attr bus_of(char *name)
{
	struct fi_bus_attr bus = { .bus_type = *name ? FI_BUS_PCI : FI_BUS_UNSPEC };
	unsigned long fields[4] = { 0 };

	for (size_t i = 0; i < gv_count_of(fields) && *name; i++) {
		fields[i] = strtoul(name, &name, 16);
		name += *name != '\0';
	}
	bus.attr.pci = (struct fi_pci_attr){ (uint16_t)fields[0], (uint8_t)fields[1],
					     (uint8_t)fields[2], (uint8_t)fields[3] };
	return bus;
}

struct fid_nic *gv_nic_open(const struct gv_port_info *info)
{
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;

	struct gv_port_info *port = memcpy(&nic->port, info, sizeof(*info));

	snprintf(nic->vendor_id, sizeof(nic->vendor_id), "0x%04" PRIx32, port->vendor_id);
	snprintf(nic->device_id, sizeof(nic->device_id), "0x%04" PRIx32, port->device_id);
	snprintf(nic->device_version, sizeof(nic->device_version), "%" PRIu32,
		 port->device_version);
	nic->device = (struct fi_device_attr){ .name = port->device,
					       .device_id = nic->device_id,
					       .device_version = nic->device_version,
					       .vendor_id = nic->vendor_id,
					       .driver = port->driver,
					       .firmware = port->firmware };
	nic->bus = bus_of(port->pci);
	nic->link = (struct fi_link_attr){ .address = port->address,
					   .mtu = port->mtu,
					   .speed = port->bits_per_second,
					   .state = FI_LINK_UP,
					   .network_type = (char *)port->network };
	nic->nic = (struct fid_nic){
		{ FI_CLASS_NIC, NULL, &nic_ops }, &nic->device, &nic->bus, &nic->link, NULL
	};
	return &nic->nic;
}
