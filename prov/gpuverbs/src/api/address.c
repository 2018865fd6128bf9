#include "api/address.h"

size_t gv_address_size(uint32_t format)
{
	switch (format) {
	case FI_FORMAT_UNSPEC:
	case GV_OWN_FORMAT:
		return sizeof(struct gv_name);
	case FI_SOCKADDR:
	case FI_SOCKADDR_IN:
		return sizeof(struct sockaddr_in);
	case FI_SOCKADDR_IN6:
		return sizeof(struct sockaddr_in6);
	default:
		return 0;
	}
}

int gv_address_family(uint32_t format)
{
	if (format == FI_SOCKADDR || format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

const char *gv_address_read(uint32_t format, const void *addr, struct gv_name *name)
{
	int family = gv_address_family(format);
	sa_family_t its_family;

	if (family == AF_UNSPEC) {
		memcpy(name, addr, sizeof(*name));
		return gv_name_is_contact(name) ? NULL : gv_name_fault(name);
	}
	memcpy(&its_family, addr, sizeof(its_family));
	if (its_family != family || !gv_contact_from_sockaddr(name, addr))
		return "its family is not that of the domain's address format";
	return NULL;
}

bool gv_address_write(uint32_t format, const struct gv_name *name, void *addr, size_t *len)
{
	int family = gv_address_family(format);
	size_t room = *len;
	union gv_sockaddr sockaddr;
	const void *bytes = name;

	*len = sizeof(*name);
	if (family != AF_UNSPEC) {
		*len = gv_contact_to_sockaddr(name, family, &sockaddr);
		bytes = &sockaddr;
	}
	if (addr)
		memcpy(addr, bytes, gv_min(room, *len));
	return addr && room >= *len;
}
